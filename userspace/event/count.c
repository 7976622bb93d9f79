#include "event/count.h"

#include <sys/param.h>

void reading_join(struct reading *sum, struct reading part)
{
    sum->value += part.value;
    sum->running_ns += part.running_ns;
    sum->enabled_ns = MAX(sum->enabled_ns, part.enabled_ns);
}

void count_add(struct count *count, struct reading place)
{
    uint64_t running_ns = MIN(place.running_ns, place.enabled_ns);

    count->raw += place.value;
    count->enabled_ns += place.enabled_ns;
    count->running_ns += running_ns;
    if (running_ns == place.enabled_ns)
        count->scaled += (double)place.value;
    else if (running_ns)
        count->scaled += (double)place.value * (double)place.enabled_ns / (double)running_ns;
    else
        count->missed_ns += place.enabled_ns;
}

bool count_is_known(const struct count *count)
{
    return count->running_ns || !count->enabled_ns;
}

double count_estimate(const struct count *count)
{
    if (!count->missed_ns || !count->running_ns)
        return count->scaled;
    return count->scaled * (double)count->enabled_ns /
           (double)(count->enabled_ns - count->missed_ns);
}

double count_share(const struct count *count)
{
    return count->enabled_ns ? (double)count->running_ns / (double)count->enabled_ns : 1;
}
