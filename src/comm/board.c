#include "comm/board.h"

#include "base/numbers.h"

static char *slot_of(const gsq_board *board, int rank, size_t round)
{
    return board->pages[rank]->slots + round % board->slots * board->slot_bytes;
}

/* A call ends only when every rank has read all its rounds, so no slot is in use here. */
size_t gsq_board_open(gsq_board *board, size_t round_bytes, size_t most, size_t elements)
{
    board->slot_bytes = gsq_round_up(gsq_max(round_bytes, 1), GSQ_CACHE_LINE);
    board->slots = gsq_min(most, (board->page_bytes - sizeof(gsq_page)) / board->slot_bytes);
    board->first_round = gsq_counter_get(&board->pages[board->rank]->reached[GSQ_READ_ALL]);
    gsq_bypass_open(&board->bypass, elements);
    return board->slots;
}

void gsq_board_pin(gsq_board *board, size_t round, size_t at, const char *bytes, size_t size)
{
    gsq_bypass_start(&board->bypass);
    gsq_bypass_copy(&board->bypass, slot_of(board, board->rank, round) + at, bytes, size);
}

const char *gsq_board_slot(const gsq_board *board, int rank, size_t round)
{
    return slot_of(board, rank, round);
}

void gsq_board_reach(gsq_board *board, gsq_milestone milestone, size_t round)
{
    gsq_counter_set(&board->pages[board->rank]->reached[milestone], board->first_round + round + 1);
}

bool gsq_board_all_reached(const gsq_board *board, gsq_milestone milestone, size_t round)
{
    for (int rank = 0; rank < board->ranks; rank++)
        if (gsq_counter_get(&board->pages[rank]->reached[milestone]) <= board->first_round + round)
            return false;
    return true;
}
