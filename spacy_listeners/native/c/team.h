/* Threads that share the tasks of one call, and end with it.
 *
 * No thread outlives a call, so nothing idles between calls, `fork` finds nothing to repair, and
 * concurrent calls share nothing. Any member takes any task, so none waits for a member that the
 * system hasn't scheduled yet. The threads and locks are CPython's, which every platform has. */
#ifndef TEAM_H
#define TEAM_H

#include <stdatomic.h>

#include "native.h"

typedef void (*Task)(const void *job, Int task, Int member);
typedef struct Team Team;

/* A lock is held from the start, and releasing it is a signal. */
typedef struct {
    Team *team;
    void *alarm; /* The lock on which the member sleeps. Whoever clears `is_asleep` releases it. */
    void *gone;  /* The lock that a helper releases as its last act. */
    _Atomic int is_asleep;
} Member;

struct Team {
    Int size; /* The caller is member 0, and the others are its helpers. */
    Member members[MAX_THREADS];
    Task task; /* NULL tells the helpers to end. */
    const void *job;
    /* Tasks are numbered through all jobs, so these counts only rise. */
    Int first;
    _Atomic Int posted, taken, done;
};

/* Call this with the GIL, and the others without. The team is smaller than `size` if the system
 * refuses a thread. */
void team_start(Team *, Int size);
/* Run task(job, i, member) for each i below n_tasks. With a NULL team the caller runs them all. */
void team_run(Team *, Task, const void *job, Int n_tasks);
void team_end(Team *);

/* forward.c */
void forward(const Kernel *, const Call *, Team *);

#endif
