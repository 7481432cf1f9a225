/* A tensor's grid is cut into slabs of about a batch each, taken top to bottom and then left to
 * right. A slab is split along the axis that its pass allows, and a batch holds one slab of
 * each of its tensors, so the jobs of a batch never add to the same sum.
 *
 * Where rows are independent, the first and third pass go bottom to top instead. Each pass then
 * starts on what the one before has left in the cache, also if that is not the whole tensor. */
#include "coll/linear/sweep.h"

#include "base/clock.h"
#include "base/numbers.h"

enum {
    WORKER_TILES = 16, /* in a batch; about 0.1 ms */
    WORKER_JOBS = 16,  /* in a batch, at most */
    MIN_STRIP = 64     /* columns; threads then rarely share a cache line */
};

typedef struct {
    gsq_linear_tensor *tensor;
    gsq_linear_region region;
    double start, end;
} job;

typedef struct {
    const gsq_compute *compute;
    gsq_linear_pass pass;
    size_t workers;
    job *jobs;
    size_t job_count, tiles;
} batch;

gsq_status gsq_linear_sweep_reserve(const gsq_compute *compute, gsq_buffer *jobs)
{
    return gsq_buffer_reserve(jobs, gsq_workers_count(compute->workers) * WORKER_JOBS, sizeof(job));
}

static void note(const gsq_linear_tensor *tensor, gsq_linear_pass pass, double start, double end)
{
    gsq_item_note(tensor->item, pass == GSQ_LINEAR_OUTPUT ? GSQ_DECODING : GSQ_ENCODING, start,
                  end);
}

static void open_tensor(gsq_linear_tensor *tensor, gsq_linear_pass pass)
{
    double start = gsq_now();
    if (pass == GSQ_LINEAR_FACTORS && tensor->step.ops->basis)
        gsq_linear_summed(&tensor->step, GSQ_LINEAR_BASIS);
    if (pass == GSQ_LINEAR_OUTPUT) {
        gsq_linear_summed(&tensor->step, GSQ_LINEAR_FACTORS);
        tensor->item->outcome.nonfinite = tensor->step.nonfinite;
    }
    gsq_linear_open(&tensor->step, pass);
    note(tensor, pass, start, gsq_now());
}

static bool takes_part(const gsq_linear_tensor *tensor, gsq_linear_pass pass)
{
    return pass != GSQ_LINEAR_BASIS || tensor->step.ops->basis;
}

static void split_slab(batch *b, gsq_linear_tensor *tensor, gsq_linear_region slab, size_t parts,
                       bool by_columns)
{
    size_t begin = by_columns ? slab.column : slab.band;
    size_t end = by_columns ? slab.column_end : slab.band_end;
    size_t share = gsq_round_up(gsq_div_up(end - begin, parts), by_columns ? MIN_STRIP : 1);
    for (size_t at = begin; at < end; at += share) {
        gsq_linear_region part = slab;
        *(by_columns ? &part.column : &part.band) = at;
        *(by_columns ? &part.column_end : &part.band_end) = gsq_min(at + share, end);
        b->jobs[b->job_count++] = (job){.tensor = tensor, .region = part};
    }
}

/* Returns whether this is the tensor's last slab. */
static bool add_slab(batch *b, gsq_linear_tensor *tensor, size_t index)
{
    const gsq_linear_grid *grid = &tensor->step.grid;
    gsq_linear_split split = gsq_linear_split_of(&tensor->step, b->pass);
    bool by_columns = split == GSQ_LINEAR_BY_COLUMNS;
    size_t workers = by_columns || split == GSQ_LINEAR_BY_ROWS ? b->workers : 1;

    size_t tiles = workers * WORKER_TILES;
    size_t panels = gsq_min(gsq_max(tiles / grid->bands, by_columns ? workers : 1), grid->panels);
    size_t bands = gsq_min(tiles / panels, grid->bands);
    size_t slabs_down = gsq_div_up(grid->bands, bands);
    size_t down = index % slabs_down;
    bool upwards = split == GSQ_LINEAR_BY_ROWS &&
                   (b->pass == GSQ_LINEAR_BASIS || b->pass == GSQ_LINEAR_RESIDUAL);

    gsq_linear_region slab = {.band = (upwards ? slabs_down - 1 - down : down) * bands,
                              .column = index / slabs_down * panels * grid->panel_width};
    slab.band_end = gsq_min(slab.band + bands, grid->bands);
    slab.column_end = gsq_min(slab.column + panels * grid->panel_width, grid->columns);

    tiles = (slab.band_end - slab.band) * panels;
    split_slab(b, tensor, slab, gsq_min(workers, tiles), by_columns);
    b->tiles += tiles;
    return down == slabs_down - 1 && slab.column_end == grid->columns;
}

static bool has_room(const batch *b)
{
    return b->tiles < b->workers * WORKER_TILES &&
           b->job_count + b->workers <= b->workers * WORKER_JOBS;
}

static void fill(batch *b, gsq_linear_sweep *sweep)
{
    for (; sweep->next != sweep->end && has_room(b); sweep->next++, sweep->slab = 0) {
        if (!takes_part(sweep->next, b->pass))
            continue;
        if (sweep->slab == 0)
            open_tensor(sweep->next, b->pass);
        if (!add_slab(b, sweep->next, sweep->slab++))
            return;
    }
}

static void run_job(void *argument, size_t index, size_t worker)
{
    const batch *b = argument;
    job *t = &b->jobs[index];
    t->start = gsq_now();
    gsq_linear_work(&t->tensor->step, b->pass, &t->region,
                    gsq_compute_scratch(b->compute, worker, 0));
    t->end = gsq_now();
}

void gsq_linear_sweep_advance(gsq_linear_sweep *sweep, const gsq_compute *compute, gsq_buffer *jobs)
{
    batch b = {.compute = compute,
               .pass = sweep->pass,
               .workers = gsq_workers_count(compute->workers),
               .jobs = jobs->data};
    gsq_linear_tensor *first = sweep->next;
    fill(&b, sweep);
    gsq_workers_run(compute->workers, b.job_count, run_job, &b);

    for (size_t i = 0; i < b.job_count; i++)
        note(b.jobs[i].tensor, b.pass, b.jobs[i].start, b.jobs[i].end);
    for (gsq_linear_tensor *done = first; done != sweep->next; done++)
        if (takes_part(done, b.pass))
            gsq_linear_close(&done->step, b.pass);
}
