#include "team.h"

#include <time.h>

/* About what sleeping and waking cost. A longer spin takes time from other processes. */
#define SPIN_NANOSECONDS 20000

static Int nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (Int)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void wait_for(Team *team, _Atomic Int *count, Int target) {
    for (Int deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline;)
        if (*count >= target) return;
    pthread_mutex_lock(&team->lock);
    team->n_asleep++;
    while (*count < target) pthread_cond_wait(&team->changed, &team->lock);
    team->n_asleep--;
    pthread_mutex_unlock(&team->lock);
}

static void wake(Team *team) {
    if (!team->n_asleep) return;
    /* A thread that counts as asleep holds the lock until it does sleep. */
    pthread_mutex_lock(&team->lock);
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&team->changed);
}

/* Run tasks until none is left, and return how many have been posted, or -1 once the team ends. */
static Int take_tasks(Team *team, Int member) {
    for (;;) {
        Int number = team->taken;
        if (number >= team->posted) return number;
        if (!atomic_compare_exchange_weak(&team->taken, &number, number + 1)) continue;
        /* The job's fields can't change until this task is done. */
        if (!team->task) return -1;
        team->task(team->job, number - team->first, member);
        if (++team->done == team->posted) wake(team);
    }
}

static void *help(void *argument) {
    Team *team = argument;
    Int member = ++team->n_started, seen;
    while ((seen = take_tasks(team, member)) >= 0) wait_for(team, &team->posted, seen + 1);
    return NULL;
}

static void post(Team *team, Task task, const void *job, Int n_tasks) {
    team->task = task;
    team->job = job;
    team->first = team->posted;
    team->posted += n_tasks;
    wake(team);
}

void team_start(Team *team, Int size) {
    *team = (Team){.size = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    while (team->size < min(size, MAX_THREADS) &&
           !pthread_create(&team->helpers[team->size], NULL, help, team))
        team->size++;
}

void team_run(Team *team, Task task, const void *job, Int n_tasks) {
    if (!team) {
        for (Int i = 0; i < n_tasks; i++) task(job, i, 0);
        return;
    }
    post(team, task, job, n_tasks);
    wait_for(team, &team->done, take_tasks(team, 0));
}

void team_end(Team *team) {
    post(team, NULL, NULL, team->size - 1);
    for (Int i = 1; i < team->size; i++) pthread_join(team->helpers[i], NULL);
    pthread_cond_destroy(&team->changed);
    pthread_mutex_destroy(&team->lock);
}
