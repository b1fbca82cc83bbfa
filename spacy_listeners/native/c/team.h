/* Threads that share the tasks of one call, and end with it.
 *
 * No thread outlives a call, so nothing idles between calls, `fork` finds nothing to repair, and
 * concurrent calls share nothing. Any member takes any task, so none waits for a member that the
 * system hasn't scheduled yet. */
#ifndef TEAM_H
#define TEAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "native.h"

typedef void (*Task)(const void *job, Int task, Int member);

typedef struct {
    Int size; /* The caller is member 0. */
    pthread_t helpers[MAX_THREADS];
    Task task; /* NULL tells the helpers to end. */
    const void *job;
    /* Tasks are numbered through all jobs, so these counts only rise. */
    Int first;
    _Atomic Int posted, taken, done;
    _Atomic Int n_started, n_asleep;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} Team;

/* The team is smaller than `size` if the system refuses a thread. */
void team_start(Team *, Int size);
/* Run task(job, i, member) for each i below n_tasks. With a NULL team the caller runs them all. */
void team_run(Team *, Task, const void *job, Int n_tasks);
void team_end(Team *);

#endif
