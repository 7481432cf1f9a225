/* The kernels of the block codecs. Thread block x takes task x, a tile of 16 of the codec's blocks
 * at a time; the y dimension shares out the tiles. A tile's encoding passes through shared memory,
 * so that it crosses PCIe in whole lines whatever its layout. */
#ifndef GSQ_GPU_KERNELS_BLOCK_CUH
#define GSQ_GPU_KERNELS_BLOCK_CUH

#include "gpu/kernels/rotation.cuh"
#include "gpu/kernels/rows.cuh"

constexpr unsigned TILE_BLOCKS = GSQ_GPU_THREADS / LANES;

/* Tasks lie in host memory, so each is fetched once. */
template <typename Task> GSQ_DEVICE void fetch_task(Task &copy, const Task *task)
{
    if (threadIdx.x < sizeof copy / 4)
        ((uint32_t *)&copy)[threadIdx.x] = ((const uint32_t *)task)[threadIdx.x];
    __syncthreads();
}

/* Both have the same alignment. */
GSQ_DEVICE void copy_bytes(uint8_t *to, const uint8_t *from, unsigned size, unsigned alignment)
{
    unsigned head = min(size, -alignment % 16), tail = (size - head) % 16;
    for (unsigned at = head + 16 * threadIdx.x; at + 16 <= size; at += 16 * GSQ_GPU_THREADS)
        *(uint4 *)(to + at) = *(const uint4 *)(from + at);
    unsigned edge = GSQ_GPU_THREADS - 1 - threadIdx.x; /* those with the least to do */
    if (edge < head + tail) {
        unsigned at = edge < head ? edge : size - 1 - (edge - head);
        to[at] = from[at];
    }
}

template <typename Codec> struct Shared {
    static constexpr unsigned BLOCK = Codec::V * LANES;
    static constexpr unsigned LARGEST = Codec::size(BLOCK) + (Codec::HAS_ROWS ? BLOCK / 2 + 1 : 0);
    alignas(16) uint8_t bytes[TILE_BLOCKS * LARGEST + 16];
    alignas(16) float scratch[TILE_BLOCKS * Codec::SCRATCH + 1];
    gsq_gpu_task task;
};

/* A tile, and the block in it that this thread works on. */
template <typename Codec> struct Tile {
    static constexpr unsigned V = Codec::V, BLOCK = V * LANES, SIZE = TILE_BLOCKS * BLOCK;
    Shared<Codec> &shared;
    const gsq_gpu_task &task;
    unsigned table_size, stride; /* bytes of a table of rows, and of a whole block */
    unsigned at, size;           /* of the tile's encoding within the task's */
    unsigned start, n;           /* this thread's block; empty past the end */

    GSQ_DEVICE Tile(Shared<Codec> &memory, unsigned index) : shared(memory), task(memory.task)
    {
        table_size = Codec::HAS_ROWS ? (task.row_slots + 1) / 2 : 0;
        stride = table_size + Codec::size(BLOCK);
        unsigned count = min(task.n - index * SIZE, +SIZE), rest = count % BLOCK;
        at = index * TILE_BLOCKS * stride;
        size = count / BLOCK * stride + (rest ? table_size + Codec::size(rest) : 0);
        start = index * SIZE + threadIdx.x / LANES * BLOCK;
        n = min(task.n - min(start, task.n), +BLOCK);
    }

    GSQ_DEVICE unsigned alignment(const uint8_t *encoding) const
    {
        return (unsigned)((uintptr_t)encoding + at) % 16;
    }

    /* Where this thread's block of that encoding lies in shared memory. */
    GSQ_DEVICE uint8_t *own_bytes(const uint8_t *encoding) const
    {
        return shared.bytes + alignment(encoding) + threadIdx.x / LANES * stride;
    }

    GSQ_DEVICE Block block(uint8_t *bytes) const
    {
        return {bytes + table_size, n, task.key + start, task.pattern,
                shared.scratch + threadIdx.x / LANES * Codec::SCRATCH};
    }

    GSQ_DEVICE void read(const uint8_t *encoding) const
    {
        __syncthreads();
        copy_bytes(shared.bytes + alignment(encoding), global(encoding) + at, size,
                   alignment(encoding));
        __syncthreads();
    }

    GSQ_DEVICE void write(uint8_t *encoding) const
    {
        __syncthreads();
        copy_bytes(global(encoding) + at, shared.bytes + alignment(encoding), size,
                   alignment(encoding));
        __syncthreads();
    }

    GSQ_DEVICE bool encode(uint8_t *bytes, float (&v)[V]) const
    {
        if (table_size)
            Rows<V>(task, start, bytes).raise(v, n, block(bytes).scratch);
        return Codec::encode(block(bytes), v);
    }

    GSQ_DEVICE void decode(uint8_t *bytes, float (&v)[V]) const
    {
        Codec::decode(block(bytes), v);
        if (table_size)
            Rows<V>(task, start, bytes).lower(v);
    }

    GSQ_DEVICE void add(float (&sum)[V], const void *array, unsigned type) const
    {
        float v[V];
        load(v, array, type, start, n);
        EACH (k, V)
            sum[k] += v[k];
    }

    GSQ_DEVICE bool is_finite(const float (&v)[V]) const
    {
        bool finite = true;
        each_present<V>(n, [&](unsigned k) { finite &= magnitude_bits(v[k]) < INF_BITS; });
        return finite;
    }
};

template <typename Codec>
GSQ_DEVICE bool encode_with_feedback(const Tile<Codec> &tile, float (&v)[Codec::V])
{
    uint8_t *bytes = tile.own_bytes(tile.task.encoding);
    float held[Codec::V];
    tile.add(v, tile.task.residual, GSQ_F32);
    EACH (k, Codec::V)
        held[k] = v[k];
    bool valid = tile.encode(bytes, v);
    __syncwarp();
    tile.decode(bytes, v);
    EACH (k, Codec::V)
        held[k] -= v[k];
    store(held, tile.task.residual, GSQ_F32, tile.start, tile.n);
    return valid && tile.is_finite(held);
}

template <typename Codec> GSQ_DEVICE void encode_task(gsq_gpu_task *tasks)
{
    __shared__ Shared<Codec> shared;
    const gsq_gpu_task &task = shared.task;
    fetch_task(shared.task, tasks + blockIdx.x);
    for (unsigned index = blockIdx.y; index * Tile<Codec>::SIZE < task.n; index += gridDim.y) {
        Tile<Codec> tile(shared, index);
        float v[Codec::V];
        load(v, task.input, task.input_type, tile.start, tile.n);
        if (!(task.residual ? encode_with_feedback(tile, v)
                            : tile.encode(tile.own_bytes(task.encoding), v)))
            tasks[blockIdx.x].nonfinite = true;
        tile.write(task.encoding);
    }
}

template <typename Codec> GSQ_DEVICE void add_terms(const Tile<Codec> &tile, float (&sum)[Codec::V])
{
    const gsq_gpu_task &task = tile.task;
    unsigned before = task.term_counts[0], terms = before + task.term_counts[1];
    EACH (k, Codec::V)
        sum[k] = -0.0F; /* adding to it changes nothing, not even a zero's sign */
    for (unsigned term = 0;; term++) {
        if (term == before && task.input)
            tile.add(sum, task.input, task.input_type);
        if (term == terms)
            return;
        const uint8_t *encoding = term < before
                                      ? task.terms[0] + term * task.term_stride
                                      : task.terms[1] + (term - before) * task.term_stride;
        float v[Codec::V];
        tile.read(encoding);
        tile.decode(tile.own_bytes(encoding), v);
        EACH (k, Codec::V)
            sum[k] += v[k];
    }
}

/* As store_saturating in tensor/values.c. Returns whether any sum was cut off. */
template <typename Codec> GSQ_DEVICE bool saturate(const Tile<Codec> &tile, float (&sum)[Codec::V])
{
    const gsq_gpu_task &task = tile.task;
    bool any = false;
    EACH (k, Codec::V) {
        unsigned i = k * LANES + lane();
        if (i >= tile.n || magnitude_bits(sum[k]) >= INF_BITS || fabsf(sum[k]) <= task.limit)
            continue;
        float fitting = copysignf(task.limit, sum[k]);
        if (task.excess_factor != 0)
            task.residual[tile.start + i] += (sum[k] - fitting) / task.divisor * task.excess_factor;
        sum[k] = fitting;
        any = true;
    }
    return any;
}

/* For the owner of a shard, which holds nothing back. Returns whether the sum is finite. */
template <typename Codec> GSQ_DEVICE bool drain(const Tile<Codec> &tile, float (&sum)[Codec::V])
{
    if (tile.task.residual) {
        const float zeros[Codec::V] = {};
        tile.add(sum, tile.task.residual, GSQ_F32);
        store(zeros, tile.task.residual, GSQ_F32, tile.start, tile.n);
    }
    return tile.is_finite(sum);
}

template <typename Codec> GSQ_DEVICE void decode_task(gsq_gpu_task *tasks)
{
    __shared__ Shared<Codec> shared;
    const gsq_gpu_task &task = shared.task;
    fetch_task(shared.task, tasks + blockIdx.x);
    for (unsigned index = blockIdx.y; index * Tile<Codec>::SIZE < task.n; index += gridDim.y) {
        Tile<Codec> tile(shared, index);
        float sum[Codec::V];
        add_terms(tile, sum);
        if (task.drain && !drain(tile, sum))
            tasks[blockIdx.x].nonfinite = true;
        if (task.limit != 0 && saturate(tile, sum))
            tasks[blockIdx.x].saturated = true;
        divide(sum, task.divisor);
        store(sum, task.output, task.output_type, tile.start, tile.n);
    }
}

#define BLOCK_KERNELS(name, blocks, ...)                                                           \
    GSQ_KERNEL(GSQ_GPU_THREADS, blocks) gsq_encode_##name(gsq_gpu_task *tasks)                     \
    {                                                                                              \
        encode_task<__VA_ARGS__>(tasks);                                                           \
    }                                                                                              \
    GSQ_KERNEL(GSQ_GPU_THREADS, blocks) gsq_decode_##name(gsq_gpu_task *tasks)                     \
    {                                                                                              \
        decode_task<__VA_ARGS__>(tasks);                                                           \
    }

/* The number is the thread blocks that a multiprocessor should hold, which limits registers. */
BLOCK_KERNELS(bf16, 4, Bf16)
BLOCK_KERNELS(fp16, 2, Fp16)
BLOCK_KERNELS(int8, 4, Integers<8>)
BLOCK_KERNELS(int4, 4, Integers<4>)
BLOCK_KERNELS(onebit, 2, OneBit)
BLOCK_KERNELS(rot05, 4, Rotated<1, true>)
BLOCK_KERNELS(rot1, 4, Rotated<1>)
BLOCK_KERNELS(rot2, 4, Rotated<2>)
BLOCK_KERNELS(rot4, 4, Rotated<4>)

/* Needs a grid whose y dimension is 1. */
GSQ_KERNEL(GSQ_GPU_THREADS, 4) gsq_largest(gsq_gpu_task *tasks)
{
    constexpr unsigned V = 16, BLOCK = V * LANES;
    __shared__ gsq_gpu_task task;
    fetch_task(task, tasks + blockIdx.x);
    uint32_t largest = 0;
    for (unsigned start = threadIdx.x / LANES * BLOCK; start < task.n;
         start += TILE_BLOCKS * BLOCK) {
        float v[V];
        load(v, task.input, task.input_type, start, min(task.n - start, +BLOCK));
        EACH (k, V)
            largest = max(largest, magnitude_bits(v[k]));
    }
    atomicMax(&task.largest, largest);
    __syncthreads();
    if (threadIdx.x == 0)
        tasks[blockIdx.x].largest = task.largest;
}

/* Needs a grid whose y dimension is 1. */
GSQ_KERNEL(GSQ_GPU_THREADS, 4) gsq_copy(gsq_gpu_task *tasks)
{
    __shared__ gsq_gpu_task task;
    fetch_task(task, tasks + blockIdx.x);
    const uint8_t *from = global((const uint8_t *)task.input);
    uint8_t *to = global((uint8_t *)task.output);
    unsigned alignment = (unsigned)((uintptr_t)to % 16);
    if ((uintptr_t)from % 16 == alignment) {
        copy_bytes(to, from, task.n, alignment);
    } else {
        for (unsigned at = threadIdx.x; at < task.n; at += GSQ_GPU_THREADS)
            to[at] = from[at];
    }
}

#endif
