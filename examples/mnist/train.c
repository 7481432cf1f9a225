/* Data-parallel training through gradsqueeze. All of the library's use is in this file and in
 * checkpoint.c; train_plain.c is the same trainer on plain MPI. */
#include "checkpoint.h"
#include "report.h"

#include <gradsqueeze.h>

#include <stdlib.h>

typedef struct {
    training training;
    const char *options, *checkpoint;
    bool overlap;
    gsq_context *context;
    gsq_tensor tensors[PARAMETERS + 1]; /* the gradients, then the loss */
    gsq_request *requests[LAYERS];
} trainer;

static void require(const trainer *self, gsq_status status)
{
    if (status == GSQ_OK)
        return;
    /* These two may strike one rank alone; every other error reaches all ranks together. */
    bool alone = status == GSQ_ERR_MPI || status == GSQ_ERR_TIMEOUT;
    if (alone || self->training.rank == 0)
        fprintf(stderr, "train: %s\n", gsq_last_error());
    if (alone)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    MPI_Finalize();
    exit(EXIT_FAILURE);
}

static void describe_gradients(trainer *self)
{
    for (int i = 0; i < PARAMETERS; i++) {
        const parameter *p = &self->training.net.parameters[i];
        self->tensors[i] = (gsq_tensor){.name = p->name,
                                        .data = p->gradient,
                                        .dtype = GSQ_F32,
                                        .ndim = p->columns > 1 ? 2 : 1,
                                        .shape = {p->rows, p->columns}};
    }
}

static void reduce_all(void *user, float *loss)
{
    trainer *self = user;
    /* Without a name the loss is summed exactly, and gets no momentum. */
    self->tensors[PARAMETERS] = (gsq_tensor){.data = loss, .dtype = GSQ_F32};
    require(self, gsq_allreduce_many(self->context, self->tensors, PARAMETERS + 1, GSQ_MEAN));
}

static void start_layer(void *user, int layer)
{
    trainer *self = user;
    require(self, gsq_iallreduce_many(self->context, &self->tensors[2 * layer], 2, GSQ_MEAN,
                                      &self->requests[layer]));
}

static void finish_layers(void *user, float *loss)
{
    trainer *self = user;
    require(self, gsq_allreduce(self->context, NULL, MPI_IN_PLACE, loss, 1, GSQ_F32, GSQ_MEAN));
    for (int layer = 0; layer < LAYERS; layer++)
        require(self, gsq_wait(&self->requests[layer]));
}

/* With dgc the library applies the momentum, and the optimizer must not apply it again. A program
 * with fixed options knows that. Here they come from a flag, a file or the environment, so we try:
 * an exact sum of 1 and then of 0 gives 0 the second time, unless there is momentum. */
static void leave_momentum_to_library(trainer *self)
{
    training *t = &self->training;
    char *exact;
    if (asprintf(&exact, "%s\n*: none", self->options) < 0)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    require(self, gsq_set_options(self->context, exact));
    free(exact);

    int taken_over = 0;
    for (int i = 0; i < PARAMETERS; i++) {
        float values[] = {1, 0};
        for (int step = 0; step < 2; step++)
            require(self, gsq_allreduce(self->context, self->tensors[i].name, MPI_IN_PLACE,
                                        &values[step], 1, GSQ_F32, GSQ_MEAN));
        if (values[1] > 1e-3F * values[0]) {
            t->momentum[i] = 0;
            taken_over++;
        }
    }
    require(self, gsq_forget(self->context, NULL));
    require(self, gsq_set_options(self->context, self->options));
    if (taken_over && t->rank == 0)
        fprintf(stderr,
                "The library applies momentum to %d of %d tensors, so the optimizer's is "
                "off for them.\n",
                taken_over, PARAMETERS);
}

static void save(void *user)
{
    trainer *self = user;
    checkpoint_save(&self->training, self->context, self->checkpoint);
}

static traffic traffic_so_far(const trainer *self)
{
    gsq_stats stats = {.size = sizeof stats};
    require(self, gsq_get_stats(self->context, &stats));
    double bytes[] = {(double)stats.sent_bytes, (double)stats.plain_bytes};
    MPI_Allreduce(MPI_IN_PLACE, bytes, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return (traffic){bytes[0] / self->training.ranks, bytes[1] / self->training.ranks};
}

int main(int argc, char **argv)
{
    trainer self = {.options = ""};
    training *t = &self.training;
    const flag flags[] = {
        {"--options", "a codec or any gradsqueeze options (int8)", .text = &self.options},
        {"--overlap", "reduce each layer during the backward pass", .on = &self.overlap},
        {"--checkpoint", "file to save after each epoch, and to resume from if it exists",
         .text = &self.checkpoint},
        {0},
    };
    training_start(t, argc, argv, "Trains an image classifier with compressed gradients.", flags,
                   &self.overlap);
    require(&self, gsq_create(MPI_COMM_WORLD, self.options, &self.context));
    describe_gradients(&self);
    leave_momentum_to_library(&self);
    if (self.checkpoint)
        checkpoint_resume(t, self.context, self.checkpoint);

    training_run(t, &(training_hooks){.user = &self,
                                      .layer_done = self.overlap ? start_layer : NULL,
                                      .before_update = self.overlap ? finish_layers : reduce_all,
                                      .pause = self.checkpoint ? save : NULL});

    traffic bytes = traffic_so_far(&self);
    report_print(t, &bytes);
    require(&self, gsq_destroy(&self.context));
    training_finish(t);
    return 0;
}
