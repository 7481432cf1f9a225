/* A checkpoint is refused, or it gives a state that can be saved again and can take a step. */
#include "checkpoint/records.h"
#include "codecs/registry.h"
#include "fuzz/target.h"
#include "message/fields.h"
#include "message/payload.h"
#include "state/transaction.h"
#include "support/random.h"

enum { READER = 7, AS_IT_IS = 0x80 }; /* the mode */
enum { PREAMBLE = 16, SIZE_AT = 8, LABEL = 12, HEADER = 16, CHECKSUM = 8 };
enum { MAX_STATE = 1 << 18, MAX_COUNT = 1 << 14 };

static const gsq_rank_position apart[] = {{0, 0}, {1, 0}, {2, 0}};
static const gsq_rank_position in_pairs[] = {{0, 0}, {0, 1}, {2, 0}, {2, 1}};
static const gsq_job_layout layouts[] = {
    {2, 2, 1, apart}, {1, 1, 1, apart}, {3, 3, 1, apart}, {4, 2, 2, in_pairs}};
static gsq_frame frame;

static void reseal(unsigned char *bytes, size_t size)
{
    uint64_t checksum = 0;
    uint32_t length;
    for (size_t at = PREAMBLE; at + HEADER <= size; at += HEADER + length + CHECKSUM) {
        uint64_t seed = gsq_hash(bytes + at, LABEL, checksum);
        memcpy(bytes + at + LABEL, &seed, HEADER - LABEL);
        memcpy(&length, bytes + at + SIZE_AT, sizeof length);
        if (at + HEADER + length + CHECKSUM > size)
            return;
        checksum = gsq_hash(bytes + at + HEADER, length, seed);
        memcpy(bytes + at + HEADER + length, &checksum, CHECKSUM);
    }
}

static void open_store(gsq_store *store, int rank)
{
    static const gsq_option_sources sources = {
        .argument = "min_size=0, max_names=64, rank=1, ratio=0.1; w: momentum=0.5"};
    gsq_options *options;
    SUCCEEDS(gsq_options_parse(&sources, &options));
    gsq_store_init(store, options, MAX_STATE);
    store->rank = rank;
}

static int read_fields(void *reader, void *data, size_t size)
{
    const void *bytes = gsq_get_bytes(reader, size);
    if (bytes)
        memcpy(data, bytes, size);
    return !bytes;
}

static gsq_status load(gsq_store *store, const gsq_job_layout *layout, const void *bytes,
                       size_t size)
{
    gsq_reader in = {.data = bytes, .left = size};
    gsq_chain chain = {.read = read_fields, .user = &in};
    gsq_unpacker unpacker = {.store = store, .layout = layout};
    gsq_status status = GSQ_OK;
    while (status == GSQ_OK && unpacker.last.type != GSQ_FRAME_END)
        if ((status = gsq_chain_read(&chain, &frame)) == GSQ_OK)
            status = gsq_unpack_frame(&unpacker, &frame);
    if (status == GSQ_OK) {
        gsq_unpacker_report(&unpacker);
        gsq_unpacker_commit(&unpacker);
    }
    gsq_unpacker_free(&unpacker);
    return status;
}

static int write_fields(void *writer, const void *data, size_t size)
{
    gsq_put_bytes(writer, data, size);
    return 0;
}

static gsq_status emit(void *chain, const gsq_frame *full)
{
    return gsq_chain_write(chain, full);
}

/* Valid until the next call. */
static gsq_writer save(const gsq_store *store, const gsq_job_layout *layout)
{
    static unsigned char bytes[4 * MAX_STATE];
    gsq_writer out = {bytes, 0};
    gsq_chain chain = {.write = write_fields, .user = &out};
    gsq_packer packer = {.frame = &frame, .emit = emit, .user = &chain};
    SUCCEEDS(gsq_pack_common(&packer, store, layout, 1));
    SUCCEEDS(gsq_pack_values(&packer, store));
    SUCCEEDS(gsq_pack_end(&packer));
    return out;
}

static void step(gsq_store *store, const char *name, const gsq_shape *shape, const gsq_codec *codec)
{
    static float values[MAX_COUNT];
    static gsq_buffer memory;
    random_fill(values, shape->count, 1);
    gsq_tensor tensor = {name, values, GSQ_F32, .ndim = shape->ndim};
    memcpy(tensor.shape, shape->dims, sizeof tensor.shape);
    gsq_transaction txn;
    size_t growth = 0;
    store->call++;
    SUCCEEDS(gsq_transaction_open(&txn, store, &tensor, shape->flat));
    gsq_transaction_use(&txn, store, codec);
    size_t bound = gsq_payload_bound(&txn.item);
    if (bound == SIZE_MAX || gsq_transaction_allocate(&txn, store, 1, &growth) != GSQ_OK) {
        gsq_transaction_cancel(&txn, store);
        return;
    }
    SUCCEEDS(gsq_payload_reserve(&txn.item, &memory));
    gsq_transaction_begin(&txn, store);
    void *payload = fuzz_alloc(bound);
    gsq_payload_encode(&txn.item, &memory, payload);
    free(payload);
    gsq_transaction_commit(&txn, store);
}

static void use(gsq_store *store, const gsq_job_layout *layout)
{
    gsq_writer saved = save(store, layout);
    uint64_t digest = gsq_hash(saved.data, saved.size, 0);
    gsq_store again;
    open_store(&again, store->rank);
    again.max_state = SIZE_MAX;
    SUCCEEDS(load(&again, layout, saved.data, saved.size));
    saved = save(&again, layout);
    PROMISE(gsq_hash(saved.data, saved.size, 0) == digest);
    gsq_store_free(&again);

    gsq_store_set_loss_scale(store, 4);
    for (gsq_entry *entry = store->table.head; entry; entry = entry->hh.next)
        if (entry->shape.count <= MAX_COUNT)
            step(store, entry->name, &entry->shape, entry->state.codec);
}

bool fuzz_run(unsigned mode, unsigned char *bytes, size_t size)
{
    if (!(mode & AS_IT_IS))
        reseal(bytes, size);
    const gsq_job_layout *layout = &layouts[(mode & READER) / 2];
    gsq_store store;
    open_store(&store, (int)(mode % 2 * (layout->ranks - 1)));
    gsq_status status = load(&store, layout, bytes, size);
    PROMISE(status == GSQ_OK || status == GSQ_ERR_FORMAT || status == GSQ_ERR_MEMORY);
    if (status == GSQ_OK)
        use(&store, layout);
    else
        PROMISE(gsq_table_size(&store.table) == 0 && store.loss_scale == 1);
    gsq_store_free(&store);
    return status == GSQ_OK;
}

void fuzz_make_seeds(void)
{
    fuzz_add_golden_seeds(1, "gsqc");
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++) {
        gsq_store store;
        open_store(&store, 0);
        step(&store, "w", &(gsq_shape){.count = 35, .ndim = 2, .dims = {5, 7}}, codec);
        step(&store, "v", &(gsq_shape){.count = 30, .ndim = 1, .dims = {30}, .flat = true}, codec);
        for (unsigned mode = 0; mode <= READER; mode += 2) {
            gsq_writer saved = save(&store, &layouts[mode / 2]);
            fuzz_add_seed(mode, saved.data, saved.size);
        }
        gsq_store_free(&store);
    }
}
