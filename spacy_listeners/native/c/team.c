#include <Python.h>

#include "team.h"

/* These take about 20 microseconds, as do sleeping and waking. More takes time from others. */
#define SPINS 1000

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_for(Member *member, _Atomic Int *count, Int target) {
    for (int i = 0; i < SPINS && *count < target; i++) pause_briefly();
    while (*count < target) {
        member->is_asleep = 1;
        /* If another member has cleared the flag meanwhile, its signal has to be taken. */
        if (*count < target || !atomic_exchange(&member->is_asleep, 0))
            PyThread_acquire_lock(member->alarm, WAIT_LOCK);
    }
}

static void wake(Member *member) {
    if (member->is_asleep && atomic_exchange(&member->is_asleep, 0))
        PyThread_release_lock(member->alarm);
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
        if (++team->done == team->posted) wake(team->members);
    }
}

static void help(void *argument) {
    Member *member = argument;
    Team *team = member->team;
    for (Int seen; (seen = take_tasks(team, member - team->members)) >= 0;)
        wait_for(member, &team->posted, seen + 1);
    PyThread_release_lock(member->gone);
}

static void post(Team *team, Task task, const void *job, Int n_tasks) {
    team->task = task;
    team->job = job;
    team->first = team->posted;
    team->posted += n_tasks;
    for (Int i = 1; i < team->size; i++) wake(team->members + i);
}

static void *held_lock(void) {
    void *lock = PyThread_allocate_lock();
    if (lock) PyThread_acquire_lock(lock, WAIT_LOCK);
    return lock;
}

static void free_held_lock(void *lock) {
    if (!lock) return;
    PyThread_release_lock(lock);
    PyThread_free_lock(lock);
}

void team_start(Team *team, Int size) {
    *team = (Team){.size = 1};
    if (size == 1 || !(team->members[0].alarm = held_lock())) return;
    for (; team->size < min(size, MAX_THREADS); team->size++) {
        Member *helper = team->members + team->size;
        *helper = (Member){.team = team, .alarm = held_lock(), .gone = held_lock()};
        if (!helper->alarm || !helper->gone) return;
        if (PyThread_start_new_thread(help, helper) == (unsigned long)-1) return;
    }
}

void team_run(Team *team, Task task, const void *job, Int n_tasks) {
    if (!team) {
        for (Int i = 0; i < n_tasks; i++) task(job, i, 0);
        return;
    }
    post(team, task, job, n_tasks);
    wait_for(team->members, &team->done, take_tasks(team, 0));
}

void team_end(Team *team) {
    post(team, NULL, NULL, team->size - 1);
    for (Int i = 1; i < team->size; i++) PyThread_acquire_lock(team->members[i].gone, WAIT_LOCK);
    for (Int i = 0; i < min(team->size + 1, MAX_THREADS); i++) { /* One may not have started. */
        free_held_lock(team->members[i].alarm);
        free_held_lock(team->members[i].gone);
    }
}
