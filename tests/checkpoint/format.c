/* The parser and the file, without MPI.
 *
 * valid.gsqc is from step 12 of 2 ranks on 2 hosts, at loss scale 8, after one mean of inputs that
 * are (rank + 1) x (index + 1): "w" of 64 with topk and momentum, "m" of 8 x 8 with powersgd.
 * integers-v1.gsqc is from the same ranks, and version 1 of int4 and int8. */
#include "base/numbers.h"
#include "checkpoint/file.h"
#include "checkpoint/records.h"
#include "golden/golden.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const gsq_rank_position positions[] = {{0, 0}, {1, 0}};
static const gsq_job_layout two_ranks = {
    .ranks = 2, .hosts = 2, .local_owners = 1, .positions = positions};
static gsq_store store;
static gsq_frame frame;
static uint64_t step;
static bool lacked_a_codec; /* which gsq_load warns of */

static void set_up(void)
{
    gsq_options *options;
    assert_ok(gsq_options_load("env=off", &options));
    gsq_store_init(&store, options, 1 << 20);
    store.rank = 1;
}

static void tear_down(void)
{
    gsq_store_free(&store);
}

/* A seed other than 0 changes a byte of some frames, after their checksums have been verified. */
static gsq_status load(gsq_read_fn read, void *user, uint64_t seed)
{
    gsq_chain chain = {.read = read, .user = user};
    gsq_unpacker unpacker = {.store = &store, .layout = &two_ranks};
    gsq_status status = GSQ_OK;
    while (status == GSQ_OK && unpacker.last.type != GSQ_FRAME_END) {
        status = gsq_chain_read(&chain, &frame);
        uint64_t bits = gsq_mix(seed, chain.position);
        if (seed && frame.label.size && bits % 4 == 0)
            frame.payload[(bits >> 8) % gsq_min(frame.label.size, 320)] =
                (unsigned char)(bits >> 56);
        if (status == GSQ_OK)
            status = gsq_unpack_frame(&unpacker, &frame);
    }
    if (status == GSQ_OK)
        gsq_unpacker_commit(&unpacker);
    step = unpacker.step;
    lacked_a_codec = *unpacker.first_lacking;
    gsq_unpacker_free(&unpacker);
    return status;
}

static gsq_status load_file(const char *path)
{
    gsq_file file;
    GSQ_TRY(gsq_file_open(&file, path));
    return gsq_file_finish_reading(&file, load(gsq_file_read, &file, 0));
}

static int read_stream(void *stream, void *data, size_t size)
{
    return fread(data, 1, size, stream) != size;
}

static gsq_status load_bytes(golden *g, size_t size, uint64_t seed)
{
    FILE *stream = fmemopen(g->bytes, size, "rb");
    gsq_status status = load(read_stream, stream, seed);
    fclose(stream);
    return status;
}

START_TEST(the_golden_checkpoint_is_read)
{
    assert_ok(load_file(golden_path("valid", "gsqc")));
    ck_assert(step == 12 && store.loss_scale == 8 && gsq_table_size(&store.table) == 2);
    const gsq_entry *w = gsq_table_find(&store.table, "w"), *m = gsq_table_find(&store.table, "m");
    ck_assert(w && w->shape.count == 64 && w->state.step == 1 && w->state.averaged);
    ck_assert(w->state.debias == 0.5);
    ck_assert_str_eq(w->last_codec->name, "topk");
    for (size_t i = 0; i < 64; i++) {
        float held = i < 63 ? 2 * ((float)i + 1) : 0;
        ck_assert(w->state.residual[i] == held && w->state.velocity[i] == held);
    }
    ck_assert(m && m->shape.ndim == 2 && !m->state.velocity && m->state.codec_state_size == 32);
    float squares = 0;
    for (const float *r = m->state.codec_state, *end = r + 8; r < end; r++)
        squares += *r * *r;
    ck_assert_float_eq_tol(squares, 1, 1e-5F);
}
END_TEST

/* After one sum of 3 x 20 values with feedback, of which 1000 sets the scale and the others, all
 * (rank + 1) / 4, round to zero. */
START_TEST(integer_codecs_of_an_earlier_version_keep_their_residuals)
{
    assert_ok(load_file(golden_path("integers-v1", "gsqc")));
    ck_assert(!lacked_a_codec);
    const char *name = _i ? "int8" : "int4";
    const gsq_entry *entry = gsq_table_find(&store.table, name);
    ck_assert_str_eq(entry->last_codec->name, name);
    for (size_t i = 1; i < 60; i++)
        ck_assert_float_eq(entry->state.residual[i], 0.5F);
}
END_TEST

static const struct {
    const char *name, *words;
    gsq_status status;
} broken[] = {
    {"cut-off", "cut off", GSQ_ERR_FORMAT},
    {"altered", "wrong checksum", GSQ_ERR_FORMAT},
    {"later-version", "version 2, from a later release", GSQ_ERR_FORMAT},
    {"frame-dropped", "wrong checksum", GSQ_ERR_FORMAT},
    {"names-missing", "missing, empty or out of order", GSQ_ERR_FORMAT},
    {"run-outside", "outside its array", GSQ_ERR_FORMAT},
    {"too-long", "bytes follow its end", GSQ_ERR_FORMAT},
    {"huge-tensor", "max_state", GSQ_ERR_MEMORY},
};

START_TEST(broken_checkpoints_are_refused_with_the_cause)
{
    assert_fails(load_file(golden_path(broken[_i].name, "gsqc")), broken[_i].status,
                 broken[_i].words);
}
END_TEST

START_TEST(every_cut_and_every_flipped_bit_is_refused)
{
    golden g = golden_read("valid", "gsqc");
    size_t accepted = 0;
    for (size_t at = 0; at < g.size; at++) {
        accepted += at && load_bytes(&g, at, 0) != GSQ_ERR_FORMAT;
        g.bytes[at] ^= (unsigned char)(1 << at % 8);
        accepted += load_bytes(&g, g.size, 0) != GSQ_ERR_FORMAT;
        g.bytes[at] ^= (unsigned char)(1 << at % 8);
    }
    ck_assert_uint_eq(accepted, 0);
}
END_TEST

START_TEST(random_fields_under_right_checksums_are_safe)
{
    golden g = golden_read("valid", "gsqc");
    size_t refused = 0, trials = 10000;
    for (uint64_t seed = 1; seed <= trials; seed++)
        refused += load_bytes(&g, g.size, seed) != GSQ_OK;
    ck_assert(refused > 0 && refused < trials);
}
END_TEST

static gsq_status save_in_pieces(const char *path, const golden *g)
{
    gsq_file file;
    GSQ_TRY(gsq_file_create(&file, path));
    for (size_t at = 0; at < g->size; at += 16)
        gsq_file_write(&file, g->bytes + at, gsq_min(16, g->size - at));
    return gsq_file_finish_writing(&file, GSQ_OK);
}

/* The child asserts nothing: even an assertion that holds writes to Check's message file, which it
 * shares with this process and which the kill could tear. Returns -1 if there is no child. */
static pid_t start_saving_for_ever(const char *path, const golden *g)
{
    pid_t saver = fork();
    while (saver == 0)
        if (save_in_pieces(path, g) != GSQ_OK)
            _exit(1);
    return saver;
}

START_TEST(a_killed_save_leaves_a_whole_checkpoint)
{
    golden g = golden_read("valid", "gsqc");
    char folder[] = "/tmp/gsq-killed-XXXXXX", path[100];
    ck_assert(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/state", folder);
    assert_ok(save_in_pieces(path, &g));
    for (uint64_t trial = 0; trial < 100; trial++) {
        pid_t saver = start_saving_for_ever(path, &g);
        ck_assert_int_gt(saver, 0);
        usleep((useconds_t)(gsq_mix(1, trial) % 3000));
        int outcome;
        ck_assert(kill(saver, SIGKILL) == 0 && waitpid(saver, &outcome, 0) == saver);
        ck_assert(WIFSIGNALED(outcome));
        assert_ok(load_file(path));
    }

    gsq_file other;
    assert_ok(gsq_file_create(&other, path));
    assert_fails(save_in_pieces(path, &g), GSQ_ERR_IO, "another save");
    gsq_file_finish_writing(&other, GSQ_ERR_IO);
    assert_ok(load_file(path));
    ck_assert_msg(unlink(path) == 0 && rmdir(folder) == 0, "something was left in %s", folder);
}
END_TEST

START_TEST(a_save_follows_links_to_a_file_that_is_not_there_yet)
{
    golden g = golden_read("valid", "gsqc");
    char folder[] = "/tmp/gsq-links-XXXXXX", first[100], second[100], path[100];
    ck_assert(mkdtemp(folder));
    snprintf(first, sizeof first, "%s/first", folder);
    snprintf(second, sizeof second, "%s/second", folder);
    snprintf(path, sizeof path, "%s/state", folder);
    ck_assert(symlink(second, first) == 0 && symlink("state", second) == 0);
    assert_ok(save_in_pieces(first, &g));
    assert_ok(load_file(path));

    ck_assert(unlink(path) == 0 && symlink("first", path) == 0);
    assert_fails(save_in_pieces(first, &g), GSQ_ERR_IO, strerror(ELOOP));
    ck_assert(unlink(first) == 0 && unlink(second) == 0 && unlink(path) == 0 && rmdir(folder) == 0);
}
END_TEST

START_TEST(a_save_names_what_is_in_its_way)
{
    golden g = golden_read("valid", "gsqc");
    char folder[] = "/tmp/gsq-blocked-XXXXXX", path[100], partial[100];
    ck_assert(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/state", folder);
    snprintf(partial, sizeof partial, "%s/state.partial", folder);
    ck_assert((_i ? mkfifo : mkdir)(partial, 0700) == 0);
    assert_fails(save_in_pieces(path, &g), GSQ_ERR_IO, "state.partial' is in the way");
    ck_assert(remove(partial) == 0 && rmdir(folder) == 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checkpoint format");
    TCase *all = tcase_create("all");
    tcase_add_checked_fixture(all, set_up, tear_down);
    tcase_add_test(all, the_golden_checkpoint_is_read);
    tcase_add_loop_test(all, integer_codecs_of_an_earlier_version_keep_their_residuals, 0, 2);
    tcase_add_loop_test(all, broken_checkpoints_are_refused_with_the_cause, 0,
                        GSQ_COUNT_OF(broken));
    tcase_add_test(all, every_cut_and_every_flipped_bit_is_refused);
    tcase_add_test(all, random_fields_under_right_checksums_are_safe);
    tcase_add_test(all, a_killed_save_leaves_a_whole_checkpoint);
    tcase_add_test(all, a_save_follows_links_to_a_file_that_is_not_there_yet);
    tcase_add_loop_test(all, a_save_names_what_is_in_its_way, 0, 2);
    suite_add_tcase(suite, all);
    return suite;
}
