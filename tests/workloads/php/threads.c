/* Embeds a thread-safe PHP, as FrankenPHP and Apache's threaded workers do. Each of three threads
 * runs a script of its own, while a fourth has left PHP. Argument: seconds of CPU for each. */
#include <sapi/embed/php_embed.h>

#include <pthread.h>
#include <time.h>

#define THREADS 3

static double seconds;

static bool has_time(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec + used.tv_nsec / 1e9 < seconds;
}

/* Each is a native frame that tells which script its thread runs. */
#define RUNNER(n)                                                                                  \
    __attribute__((noinline)) static void run_script##n(void)                                      \
    {                                                                                              \
        zend_eval_string("function inner" #n "() { for ($i = 0; $i < 1000000; $i++); }"            \
                         "function outer" #n "() { array_map('inner" #n "', [1]); }",              \
                         NULL, "define");                                                          \
        while (has_time())                                                                         \
            zend_call_known_function(zend_fetch_function_str("outer" #n, 6), NULL, NULL, NULL, 0,  \
                                     NULL, NULL);                                                  \
    }
RUNNER(0)
RUNNER(1)
RUNNER(2)

__attribute__((noinline)) static void spin_after_php(void)
{
    while (has_time()) {
        for (volatile int i = 0; i < 100000; i++)
            continue;
    }
}

static void *serve(void *script)
{
    ts_resource(0);
    php_request_startup();
    zend_first_try
    {
        if (script)
            ((void (*)(void))script)();
    }
    zend_end_try();
    php_request_shutdown(NULL);
    ts_free_thread();
    if (!script)
        spin_after_php();
    return NULL;
}

int main(int argc, char **argv)
{
    void *scripts[THREADS + 1] = {NULL, run_script0, run_script1, run_script2};
    pthread_t threads[THREADS + 1];

    seconds = strtod(argv[1], NULL);
    php_embed_module.php_ini_ignore = 1;
    if (php_embed_init(argc, argv) != SUCCESS)
        return 1;
    for (int i = 0; i <= THREADS; i++)
        pthread_create(&threads[i], NULL, serve, scripts[i]);
    for (int i = 0; i <= THREADS; i++)
        pthread_join(threads[i], NULL);
    php_embed_shutdown();
    return 0;
}
