#include "coll/task.h"

#include <stdlib.h>

gsq_status gsq_task_prepare(gsq_task *task, gsq_item **items, size_t item_count)
{
    task->items = items;
    task->item_count = item_count;
    task->transfers = 0;
    task->finished = item_count == 0;
    if (task->finished)
        return GSQ_OK;
    for (size_t i = 0; i < item_count; i++)
        items[i]->view.simd = task->compute->simd;
    if (task->channel)
        gsq_channel_open(task->channel, items, item_count);
    if (!task->self && !(task->self = gsq_calloc(1, task->collective->state_size)))
        return GSQ_ERR_MEMORY;
    return task->collective->prepare(task);
}

gsq_step gsq_task_advance(gsq_task *task)
{
    if (!task->item_count)
        return GSQ_FINISHED;
    gsq_channel *channel = task->channel;
    bool worked = channel && gsq_channel_progress(channel);
    if (!task->finished) {
        gsq_step step = task->collective->advance(task);
        task->finished = step == GSQ_FINISHED;
        worked |= step != GSQ_WAITING;
    }
    if (task->finished && (!channel || gsq_channel_is_done(channel)))
        return GSQ_FINISHED;
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

void gsq_task_destroy(gsq_task *task)
{
    if (task->self && task->collective->free_buffers)
        task->collective->free_buffers(task->self);
    free(task->self);
    task->self = NULL;
}
