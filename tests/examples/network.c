#include "../../examples/mnist/network.h"

#include "base/numbers.h"
#include "support/suite.h"

#include <math.h>

enum { ROWS = 4 };

static float loss_of(network *net)
{
    network_forward(net, ROWS);
    return network_backward(net, ROWS, NULL, NULL);
}

START_TEST(the_gradient_matches_finite_differences)
{
    uint8_t pixels[ROWS * PIXELS];
    dataset set = {ROWS, pixels, (uint8_t[ROWS]){3, 0, 9, 3}, .mean = 128, .deviation = 74};
    network net;
    ck_assert(network_create(&net, ROWS, 1));
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)gsq_mix(2, i);
    for (size_t row = 0; row < ROWS; row++)
        network_feed(&net, row, &set, row);
    loss_of(&net);

    parameter *p = &net.parameters[_i];
    size_t steepest = 0;
    for (size_t i = 0; i < p->count; i++)
        if (fabsf(p->gradient[i]) > fabsf(p->gradient[steepest]))
            steepest = i;
    const float step = 1e-3F;
    float slope = p->gradient[steepest];
    p->values[steepest] += step;
    float above = loss_of(&net);
    p->values[steepest] -= 2 * step;
    float below = loss_of(&net);
    ck_assert_float_eq_tol((above - below) / (2 * step), slope, 0.03F * fabsf(slope));
    network_free(&net);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("network");
    TCase *gradients = tcase_create("gradients");
    tcase_add_loop_test(gradients, the_gradient_matches_finite_differences, 0, PARAMETERS);
    suite_add_tcase(suite, gradients);
    return suite;
}
