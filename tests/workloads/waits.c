/* Threads that wait in known ways. Each prints "NAME NANOSECONDS" for what it has measured.
 *
 *   waits kinds        sleeps of 1.5 s and 0.5 s in all, a mutex, a read, and vfork
 *   waits parked N     N threads that wait from before the gate until after it
 *   waits maze         one long read, while another thread sleeps in 2,000 deep stacks
 *   waits crowd        on one CPU: two that spin, one that sleeps, one of short bursts
 *   waits rapid        between two gates, 8 threads take naps of 0.1 ms and 2 ms in turn, for 2 s
 *   waits timers       between two gates, 4 threads take naps of 0.04 ms in deep stacks, for 2 s,
 *                      on a CPU that is never idle
 *   waits lull N       between two gates, 3,000 very short naps, then one of N ms in the same place
 *   waits unserved     waits at a gate, below a stack page that userfaultfd never serves
 *   waits pingpong N   N round trips through two pipes, between two gates */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

#define MS 1000000L

#define TIMED(name, statement)                                                                     \
    do {                                                                                           \
        long start_ = now_ns();                                                                    \
        statement;                                                                                 \
        printf("%s %ld\n", name, now_ns() - start_);                                               \
    } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static int there[2], back[2];

static long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

INLINE void nap(int count, long ns)
{
    while (count--)
        nanosleep(&(struct timespec){0, ns}, NULL);
}

FRAME static void long_sleeps(void)
{
    nap(3, 500 * MS);
}

FRAME static void short_sleeps(void)
{
    nap(50, 10 * MS);
}

FRAME static void take_mutex(void)
{
    CHECK(!pthread_mutex_lock(&mutex));
}

FRAME static void read_byte(int fd)
{
    char byte;

    CHECK(read(fd, &byte, 1) == 1);
}

/* A parent waits for its vfork child uninterruptibly. */
FRAME static void wait_for_vfork(void)
{
    if (!vfork()) {       // NOLINT
        nap(1, 300 * MS); // NOLINT
        _exit(0);
    }
}

static void *locker(void *unused)
{
    TIMED("take_mutex", take_mutex());
    TIMED("short_sleeps", short_sleeps());
    return unused;
}

static void *reader(void *unused)
{
    TIMED("wait_for_vfork", wait_for_vfork());
    TIMED("read_byte", read_byte(there[0]));
    return unused;
}

static pthread_t start(void *(*function)(void *), void *argument)
{
    pthread_t thread;

    CHECK(!pthread_create(&thread, NULL, function, argument));
    return thread;
}

static void *releaser(void *unused)
{
    CHECK(!pthread_mutex_lock(&mutex));
    pthread_barrier_wait(&barrier);
    nap(1, 700 * MS);
    CHECK(!pthread_mutex_unlock(&mutex));
    nap(1, 400 * MS);
    CHECK(write(there[1], "", 1) == 1);
    return unused;
}

static void kinds(void)
{
    pthread_barrier_init(&barrier, NULL, 2);
    start(releaser, NULL);
    pthread_barrier_wait(&barrier);

    pthread_t threads[] = {start(locker, NULL), start(reader, NULL)};

    TIMED("long_sleeps", long_sleeps());
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
}

FRAME static void *park(void *unused)
{
    pthread_barrier_wait(&barrier);
    read_byte(there[0]);
    return unused;
}

static void parked(long count)
{
    pthread_barrier_init(&barrier, NULL, (unsigned)count + 1);
    for (long i = 0; i < count; i++)
        start(park, NULL);
    pthread_barrier_wait(&barrier);
    nap(1, 100 * MS);
    gate();
    gate();
}

/* Each `path` gives another stack. */
FRAME static void wander(int depth, unsigned path)
{
    if (!depth) {
        nap(1, MS / 10);
    } else if (path & 1) {
        wander(depth - 1, path >> 1);
        __asm__ volatile("nop");
    } else {
        wander(depth - 1, path >> 1);
        __asm__ volatile("nop; nop");
    }
}

static void *explore(void *unused)
{
    for (unsigned path = 0; path < 2000; path++)
        wander(300, path);
    nap(2, 600 * MS);
    CHECK(write(there[1], "", 1) == 1);
    return unused;
}

static void maze(void)
{
    nap(20, 10 * MS);
    start(explore, NULL);
    TIMED("read_byte", read_byte(there[0]));
}

FRAME static void spin_for(long ns)
{
    for (long end_ns = now_ns() + ns; now_ns() < end_ns;)
        spin(1000);
}

struct member {
    const char *name;
    long run_ns, sleep_ns;
    long born_ns;
};

static void *live(void *argument)
{
    const struct member *member = argument;

    pthread_setname_np(pthread_self(), member->name);
    while (now_ns() < member->born_ns + 1200 * MS) {
        spin_for(member->run_ns);
        nap(member->sleep_ns > 0, member->sleep_ns);
    }
    printf("%s %ld\n", member->name, now_ns() - member->born_ns);
    printf("%s.cpu %ld\n", member->name, thread_cpu_us() * 1000);
    return NULL;
}

static void stay_on_one_cpu(void)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    CHECK(!sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void crowd(void)
{
    struct member members[] = {
        {"spinner", MS, 0, 0},
        {"rival", MS, 0, 0},
        {"sleeper", 0, 200 * MS, 0},
        {"bursts", MS / 10, MS / 5, 0},
    };
    pthread_t threads[4];

    stay_on_one_cpu();
    for (int i = 0; i < 4; i++) {
        members[i].born_ns = now_ns();
        threads[i] = start(live, &members[i]);
    }
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

FRAME static void ping(long count)
{
    while (count--) {
        CHECK(write(there[1], "", 1) == 1);
        read_byte(back[0]);
    }
}

static void *pong(void *unused)
{
    do
        read_byte(there[0]);
    while (write(back[1], "", 1) == 1);
    return unused;
}

static long process_cpu_ns(void)
{
    struct timespec ran;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &ran);
    return ran.tv_sec * 1000 * MS + ran.tv_nsec;
}

static void pingpong(long count)
{
    stay_on_one_cpu();
    start(pong, NULL);
    gate();

    long ran_ns = -process_cpu_ns();

    TIMED("pingpong", ping(count));
    printf("pingpong.cpu %ld\n", ran_ns + process_cpu_ns());
    fflush(stdout);
    gate();
}

FRAME static void brief_naps(void)
{
    nap(10, MS / 10);
}

FRAME static void longer_nap(void)
{
    nap(1, 2 * MS);
}

static long off_cpu_ns(void)
{
    struct timespec ran;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
    return now_ns() - ran.tv_sec * 1000 * MS - ran.tv_nsec;
}

static long brief_ns, longer_ns;

static void *doze(void *unused)
{
    for (long end_ns = now_ns() + 2000 * MS; now_ns() < end_ns;) {
        long before_ns = off_cpu_ns();

        brief_naps();

        long between_ns = off_cpu_ns();

        longer_nap();
        __atomic_fetch_add(&longer_ns, off_cpu_ns() - between_ns, __ATOMIC_RELAXED);
        __atomic_fetch_add(&brief_ns, between_ns - before_ns, __ATOMIC_RELAXED);
    }
    return unused;
}

static void rapid(void)
{
    pthread_t threads[8];

    gate();
    for (int i = 0; i < 8; i++)
        threads[i] = start(doze, NULL);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    printf("brief_naps %ld\nlonger_nap %ld\n", brief_ns, longer_ns);
    fflush(stdout);
    gate();
}

FRAME static void nap_below(int depth)
{
    if (depth)
        nap_below(depth - 1);
    for (long end_ns = now_ns() + 2000 * MS; !depth && now_ns() < end_ns;)
        nap(1, MS / 25);
    __asm__ volatile("nop");
}

static void *nap_deeply(void *unused)
{
    pthread_setname_np(pthread_self(), "timers");

    long before_ns = off_cpu_ns();

    nap_below(500);
    __atomic_fetch_add(&brief_ns, off_cpu_ns() - before_ns, __ATOMIC_RELAXED);
    return unused;
}

static void timers(void)
{
    pthread_t threads[4];

    stay_on_one_cpu();
    gate();
    for (int i = 0; i < 4; i++)
        threads[i] = start(nap_deeply, NULL);
    CHECK(!pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0}));
    for (int i = 0; i < 4; i++) {
        while (pthread_tryjoin_np(threads[i], NULL))
            continue;
    }
    printf("timers %ld\n", brief_ns);
    fflush(stdout);
    gate();
}

FRAME static void rest(long ns)
{
    nanosleep(&(struct timespec){ns / (1000 * MS), ns % (1000 * MS)}, NULL);
}

static void *rest_often(void *last_ns)
{
    pthread_setname_np(pthread_self(), "lull");

    long before_ns = off_cpu_ns();

    for (int left = 3000; left >= 0; left--)
        rest(left ? 10000 : *(long *)last_ns);
    printf("lull %ld\n", off_cpu_ns() - before_ns);
    return NULL;
}

static void lull(long last_ns)
{
    gate();
    pthread_join(start(rest_often, &last_ns), NULL);
    fflush(stdout);
    gate();
}

FRAME static void unserved(void)
{
    uintptr_t page = (uintptr_t)getpagesize();
    char room[2 * 65536]; /* holds a whole page of any size */
    char *start = room + -(uintptr_t)room % page;
    int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    struct uffdio_register missing = {{(uintptr_t)start, page}, UFFDIO_REGISTER_MODE_MISSING, 0};

    if (faults < 0) {
        puts("no userfaultfd");
        return;
    }
    CHECK(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    CHECK(!madvise(start, page, MADV_DONTNEED) && !ioctl(faults, UFFDIO_REGISTER, &missing));
    gate();
    close(faults);
}

int main(int argc, char **argv)
{
    CHECK(argc > 1 && !pipe(there) && !pipe(back));
    if (!strcmp(argv[1], "kinds"))
        kinds();
    else if (!strcmp(argv[1], "crowd"))
        crowd();
    else if (!strcmp(argv[1], "maze"))
        maze();
    else if (!strcmp(argv[1], "rapid"))
        rapid();
    else if (!strcmp(argv[1], "timers"))
        timers();
    else if (!strcmp(argv[1], "lull"))
        lull(number(argv[2]) * MS);
    else if (!strcmp(argv[1], "unserved"))
        unserved();
    else if (!strcmp(argv[1], "parked"))
        parked(number(argv[2]));
    else
        pingpong(number(argv[2]));
    return 0;
}
