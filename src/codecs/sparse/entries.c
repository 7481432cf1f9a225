/* An encoded list is a count, then a 32-bit word for each entry: the number of indices passed over
 * since the last one, and a bfloat16. That type has fp32's range, so no scale needs to travel and a
 * short list has a header of one byte. Zeros are never sent, so a zero value marks a long gap. */
#include "codecs/sparse/entries.h"

#include "base/numbers.h"

#include <endian.h>

enum { WORD = 4, GAP_BITS = 16, GAP_MAX = 0xffff, HEADER_MAX = 8, DIGIT_BITS = 10 };

static size_t header_size(size_t count)
{
    size_t size = 1;
    for (size_t rest = count >> 6; rest; rest >>= 7)
        size++;
    return size;
}

size_t gsq_entries_bound(size_t count, size_t range)
{
    size_t far = range >> GAP_BITS;
    size_t skips = gsq_min(far, count + far / GAP_MAX);
    return header_size(count) + (count + skips) * WORD;
}

static uint8_t *put_word(uint8_t *out, uint32_t word)
{
    word = htole32(word);
    memcpy(out, &word, WORD);
    return out + WORD;
}

static uint32_t get_word(const uint8_t *in)
{
    uint32_t word;
    memcpy(&word, in, WORD);
    return le32toh(word);
}

size_t gsq_entries_encode(const gsq_entries *list, void *bytes)
{
    uint8_t *out = bytes;
    size_t count = list->nonfinite ? 0 : list->count;
    size_t header = count << 1 | list->nonfinite;
    for (; header >= 0x80; header >>= 7)
        *out++ = (uint8_t)(header | 0x80);
    *out++ = (uint8_t)header;

    const size_t *indices = list->indices;
    const float *values = list->values;
    for (size_t i = 0, next = 0; i < count; next = indices[i++] + 1) {
        size_t gap = indices[i] - next;
        while (gap > GAP_MAX) {
            size_t skip = gsq_min(gap >> GAP_BITS, GAP_MAX);
            out = put_word(out, (uint32_t)skip);
            gap -= skip << GAP_BITS;
        }
        out = put_word(out, gsq_float_bits(values[i]) | (uint32_t)gap);
    }
    return (size_t)(out - (uint8_t *)bytes);
}

/* Returns the header's length, or 0 if it does not end. */
static size_t read_header(const uint8_t *in, size_t size, uint64_t *header)
{
    *header = 0;
    for (size_t i = 0; i < gsq_min(size, HEADER_MAX); i++) {
        *header |= (uint64_t)(in[i] & 0x7f) << (7 * i);
        if (in[i] < 0x80)
            return i + 1;
    }
    return 0;
}

size_t gsq_entries_decode(const void *bytes, size_t size, size_t limit, size_t range,
                          gsq_entries *list)
{
    const uint8_t *in = bytes;
    uint64_t header;
    size_t used = read_header(in, size, &header);
    if (!used || header >> 1 > (header & 1 ? 0 : limit))
        return 0;

    gsq_entries grown = *list;
    size_t end = grown.count + (size_t)(header >> 1);
    for (size_t index = 0; grown.count < end; used += WORD) {
        if (size - used < WORD)
            return 0;
        uint32_t word = get_word(in + used), gap = word & GAP_MAX, bits = word - gap;
        float value = gsq_bits_float(bits);
        index += bits ? gap : (size_t)gap << GAP_BITS;
        if (index >= range || gsq_magnitude_bits(value) >= GSQ_INF_BITS)
            return 0;
        if (bits)
            gsq_entries_push(&grown, index++, value);
    }
    grown.nonfinite |= header & 1;
    *list = grown;
    return used;
}

static size_t count_below(const gsq_entries *list, size_t index)
{
    size_t low = 0;
    for (size_t n = list->count; n > 0; n /= 2)
        low += list->indices[low + n / 2] < index ? n - n / 2 : 0;
    return low;
}

gsq_entries gsq_entries_within(const gsq_entries *list, size_t offset, size_t n)
{
    size_t first = count_below(list, offset), end = count_below(list, offset + n);
    return (gsq_entries){end - first, list->indices + first, list->values + first, list->nonfinite};
}

bool gsq_entries_scatter(const gsq_entries *list, size_t offset, size_t n, float *out)
{
    const gsq_entries stretch = gsq_entries_within(list, offset, n);
    const size_t left = list->count - (size_t)(stretch.indices - list->indices);
    bool finite = true;
    for (size_t i = 0; i < stretch.count; i++) {
        /* Past the end of the stretch too: the next call usually goes on from there. */
        size_t ahead = stretch.indices[gsq_min(i + 2 * GSQ_ENTRIES_AHEAD, left - 1)] - offset;
        __builtin_prefetch((const void *)((uintptr_t)out + ahead * sizeof *out), 1);
        float sum = out[stretch.indices[i] - offset] += stretch.values[i];
        finite &= gsq_magnitude_bits(sum) < GSQ_INF_BITS;
    }
    return finite;
}

static void sort_by_digit(const gsq_entries *from, gsq_entries *to, unsigned shift, size_t digits)
{
    const size_t mask = (1 << DIGIT_BITS) - 1;
    size_t starts[(1 << DIGIT_BITS) + 1];
    memset(starts, 0, (digits + 1) * sizeof *starts);
    *to = (gsq_entries){from->count, to->indices, to->values, from->nonfinite};
    const gsq_entries in = *from, out = *to;
    for (size_t i = 0; i < in.count; i++)
        starts[(in.indices[i] >> shift & mask) + 1]++;
    for (size_t digit = 1; digit < digits; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < in.count; i++) {
        size_t at = starts[in.indices[i] >> shift & mask]++;
        out.indices[at] = in.indices[i];
        out.values[at] = in.values[i];
    }
}

void gsq_entries_sort(gsq_entries *list, gsq_entries *spare, unsigned shift, size_t range)
{
    for (; list->count > 1 && (range - 1) >> shift; shift += DIGIT_BITS) {
        sort_by_digit(list, spare, shift, gsq_min(((range - 1) >> shift) + 1, 1 << DIGIT_BITS));
        gsq_entries sorted = *spare;
        *spare = *list;
        *list = sorted;
    }
}
