/* A row's value has up to three parts, and each varies between runs in its own way:
 *
 *   ticks    are samples, so their number is a Poisson count;
 *   waited   is measured, and varies only by when each wait happens to end;
 *   queued   is time that threads waited for a CPU, which says how busy the machine was.
 *
 * Queued time is taken out, and so is what it may have done to the lengths of waits. The
 * variance of the rest gives the row a *weight*: the size of the samples that would vary as much.
 * The value divided by the weight is a count, which the exact tests take. */
#include "report/noise.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "abi/off_cpu.h"
#include "profile/levels.h"
#include "profile/values.h"
#include "report/count_tests.h"

/* With fewer samples in both profiles together, a row is not tested. */
#define MIN_SAMPLES 5

/* Standard deviations: of the end of each wait, and of one stall that may hit any row. */
#define WAIT_JITTER_NS 1e6
#define STALL_NS 5e6

/* The weights of sampled waits differ as their lengths do. This allows for a long tail. */
#define SAMPLED_WAIT_SPREAD 2

/* Equal sums of queued time may still fall on different threads, so only this much cancels out. */
#define LIKE_LOAD 0.9
#define LIKE_DURATION 0.02

static double square(double x)
{
    return x * x;
}

static size_t find_type(const struct profile *profile, const char *name)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (!strcmp(profile_string(profile, profile->sample_types.items[i].type), name))
            return i;
    }
    return SIZE_MAX;
}

static bool counts_bytes(const struct noise_model *model)
{
    const struct profile *profile = model->profile;

    return !strcmp(profile_string(profile, profile->sample_types.items[model->value].unit),
                   "bytes");
}

static enum noise_source source_of(const struct noise_model *model)
{
    const struct profile *profile = model->profile;
    struct value_type type = profile->sample_types.items[model->value];
    const char *name = profile_string(profile, type.type);

    if (model->heap_rate == 1)
        return NOISE_COUNTED;
    if (type_is_heap(name))
        return model->heap_rate > 0 && (model->partner != SIZE_MAX || counts_bytes(model))
                   ? NOISE_SAMPLED
                   : NOISE_UNKNOWN;
    if (model->count != SIZE_MAX) {
        bool is_timed =
            model->value == model->off_cpu || (model->off_cpu != SIZE_MAX && !strcmp(name, "wall"));

        return is_timed ? NOISE_TIMED : NOISE_SAMPLED;
    }
    if (model->is_probe)
        return NOISE_COUNTED;
    if (type.type != profile->period_type.type || type.unit != profile->period_type.unit ||
        profile->period <= 0)
        return NOISE_UNKNOWN;
    return profile->period == 1 ? NOISE_COUNTED : NOISE_SAMPLED;
}

static bool is_queued(const struct profile *profile, uint32_t sample)
{
    const struct profile_label *state =
        profile_find_label(profile, profile_sample(profile, sample).labels, "state");

    return state && !strcmp(profile_string(profile, state->text), "runnable");
}

/* The standard deviation that one wait adds. A sampled wait stands for others by chance, so all of
 * its weight is uncertain. Only a weight that no sample can have shows that it was measured, and a
 * preemption can have any. */
static double wait_deviation(const struct noise_model *model, double mean_ns)
{
    const struct profile *profile = model->profile;
    bool is_sampled = profile->period > 1 &&
                      profile->period_type.type == profile->sample_types.items[model->off_cpu].type;

    if (!is_sampled)
        return fmin(mean_ns, WAIT_JITTER_NS);

    bool is_measured = mean_ns > WAIT_MAX_WEIGHT_NS && !model->has_only_queued;

    return fmax(SAMPLED_WAIT_SPREAD * fmin(mean_ns, (double)profile->period),
                is_measured ? 0 : mean_ns);
}

/* A block of S bytes is sampled with the chance p = 1 - exp(-S / rate), so an estimate of N such
 * blocks has the variance N (1 - p) / p. Only the mean size of a stack's blocks is known. Small
 * ones may hide among large ones there, so one more sample counts as uncertain. */
static double heap_variance(const struct noise_model *model, const int64_t *values)
{
    double value = (double)values[model->value], rate = model->heap_rate;

    if (value <= 0 || rate == 1 || model->partner == SIZE_MAX || values[model->partner] <= 0)
        return value * rate;

    double partner = (double)values[model->partner];
    double bytes = counts_bytes(model) ? value : partner;
    double objects = counts_bytes(model) ? partner : value;
    double size = bytes / objects;
    double byte_variance = bytes * size / expm1(size / rate) + fmin(bytes, rate) * rate;

    return counts_bytes(model) ? byte_variance : byte_variance / square(size);
}

void noise_tally_add(struct noise_tally *tally, const struct noise_model *model, uint32_t sample)
{
    const int64_t *values = profile_values(model->profile, sample);
    double value = (double)values[model->value];
    double period = fmax(1, (double)model->profile->period);

    tally->value += value;
    if (model->heap_rate > 0) {
        double variance = heap_variance(model, values);

        tally->tick_variance += variance;
        if (model->allocated != SIZE_MAX && value > 0) {
            double kept = fmax(0, value - fmax(0, (double)values[model->allocated]));

            tally->kept += kept;
            tally->kept_variance += variance * kept / value;
        }
        return;
    }
    if (model->count == SIZE_MAX) {
        tally->tick_variance += value * period;
        return;
    }

    double count = fmax(1, (double)values[model->count]);
    double off = model->source == NOISE_TIMED ? (double)values[model->off_cpu] : 0;

    off = fmin(off, value);
    if (off <= 0) {
        tally->tick_variance += square(value) / count;
    } else if (!model->has_only_queued && is_queued(model->profile, sample)) {
        tally->queued += value;
    } else {
        /* Ticks share a sample with waits where the label `state` was dropped. */
        tally->tick_variance += (value - off) * period;
        tally->waited += off;
        if (model->others_queued)
            tally->exposed +=
                fmin(off, model->others_queued[profile_sample(model->profile, sample).labels]);
        tally->wait_variance += count * square(wait_deviation(model, off / count));
    }
}

static struct noise_tally tally_all(const struct noise_model *model)
{
    struct noise_tally whole = {0};

    for (uint32_t sample = 0; sample < profile_sample_count(model->profile); sample++)
        noise_tally_add(&whole, model, sample);
    return whole;
}

static double *find_others_queued(const struct noise_model *model)
{
    const struct profile *profile = model->profile;
    uint32_t set_count = intern_count(&profile->label_sets);
    AUTO_FREE uint32_t *thread_of = xcalloc(set_count, sizeof(*thread_of)); /* plus one */
    AUTO_FREE double *queued = xcalloc(set_count + 1, sizeof(*queued));     /* by that */
    AUTO(intern_free) struct intern tids = {0};
    double *others = xcalloc(set_count, sizeof(*others));

    for (uint32_t set = 0; set < set_count; set++) {
        const struct profile_label *tid = profile_find_label(profile, set, "tid");

        if (tid && !tid->text)
            thread_of[set] = intern_add(&tids, &tid->number, sizeof(tid->number)) + 1;
    }
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        if (is_queued(profile, sample))
            queued[thread_of[profile_sample(profile, sample).labels]] +=
                (double)profile_values(profile, sample)[model->value];
    }
    /* A sample without the label may hold any number of threads. */
    for (uint32_t set = 0; set < set_count; set++)
        others[set] =
            thread_of[set] ? fmax(0, model->whole.queued - queued[thread_of[set]]) : INFINITY;
    return others;
}

struct noise_model noise_model_of(const struct profile *profile, size_t value)
{
    struct noise_model model = {
        .profile = profile,
        .value = value,
        .count = find_type(profile, "samples"),
        .off_cpu = find_type(profile, "off_cpu"),
        .partner = heap_partner(profile, value),
        .allocated = SIZE_MAX,
        .heap_rate =
            type_is_heap(profile_type_name(profile, value)) ? (double)heap_rate(profile) : 0,
        .is_probe = find_type(profile, "hits") != SIZE_MAX && profile->period == 1,
    };

    if (profile_is_level(profile, value))
        model.allocated =
            find_type(profile, counts_bytes(&model) ? TYPE_ALLOC_SPACE : TYPE_ALLOC_OBJECTS);
    model.source = source_of(&model);
    model.whole = tally_all(&model);
    /* Whoever has filtered all else away asks about these waits themselves. */
    model.has_only_queued = model.whole.queued == model.whole.value;
    if (model.whole.queued > 0) {
        model.others_queued = find_others_queued(&model);
        model.whole = tally_all(&model);
    }

    double ticked = model.whole.value - model.whole.queued - model.whole.waited;

    model.tick_weight = ticked >= 1 && model.whole.tick_variance > 0
                            ? model.whole.tick_variance / ticked
                            : fmax(1, (double)profile->period);
    if (model.heap_rate > 0)
        model.tick_weight = model.heap_rate;
    return model;
}

void noise_model_free(struct noise_model *model)
{
    free(model->others_queued);
}

double noise_change_percent(double a, double a_sum, double b, double b_sum, bool is_raw)
{
    a_sum = fmax(1, a_sum);
    b_sum = fmax(1, b_sum);
    /* With one division, a change of just 10 is not above a limit of 10. */
    return is_raw ? 100 * (b - a) / a_sum : 100 * (b * a_sum - a * b_sum) / (a_sum * b_sum);
}

static struct noise_tally rest_of(const struct noise_tally *whole, const struct noise_tally *row)
{
    return (struct noise_tally){
        .value = fmax(0, whole->value - row->value),
        .queued = fmax(0, whole->queued - row->queued),
        .waited = fmax(0, whole->waited - row->waited),
        .exposed = fmax(0, whole->exposed - row->exposed),
        .tick_variance = fmax(0, whole->tick_variance - row->tick_variance),
        .wait_variance = fmax(0, whole->wait_variance - row->wait_variance),
    };
}

/* The test supposes that nothing changed, so both sides tell what the row is made of. Only the
 * size of a tick is the side's own. Returns 0 for an empty row. */
static double weight_of(const struct noise_model *models, const struct noise_tally *row,
                        enum side side)
{
    double variance = 0, value = 0;

    for (int from = 0; from < SIDE_COUNT; from++) {
        variance += row[from].tick_variance / models[from].tick_weight * models[side].tick_weight +
                    row[from].wait_variance + square(fmin(row[from].waited, STALL_NS));
        value += row[from].value - row[from].queued;
    }
    return value >= 1 ? variance / value : 0;
}

static double duration_of(const struct noise_model *model)
{
    return model->profile->duration_ns > 0 ? (double)model->profile->duration_ns : INFINITY;
}

double noise_load_percent(const struct noise_model *model)
{
    return 100 * model->whole.queued / fmax(1, fmin(model->whole.value, duration_of(model)));
}

/* The most that load may have added to the waits of a row on one side; or, below 0, taken away.
 *
 * A thread that waits for another is late by as much as that one queued, and threads that queue
 * side by side delay it only once. Where both runs last equally long, the queued time must have
 * come out of some wait instead. */
static double load_effect(const struct noise_model *models, const struct noise_tally *row,
                          enum side side, bool is_longer)
{
    enum side other = SIDE_COUNT - 1 - side;
    double queued = models[side].whole.queued, other_queued = models[other].whole.queued;
    double duration = duration_of(&models[side]), other_duration = duration_of(&models[other]);
    double side_by_side = fmax(1, fmax(queued / duration, other_queued / other_duration));
    double delay = fmax(0, queued - LIKE_LOAD * other_queued) / side_by_side;

    if (is_longer)
        return fmin(row[side].exposed, delay * fmax(1, ceil(row[side].waited / duration)));
    if (!(fabs(duration / other_duration - 1) < LIKE_DURATION))
        return 0;
    return -fmin(row[other].waited, delay * ceil(row[other].waited / other_duration));
}

/* A row and its profile as they may have been on a quiet machine. */
struct quiet_row {
    double values[SIDE_COUNT];
    double sums[SIDE_COUNT];
    double percent;
};

static double quiet_value(const struct noise_model *models, const struct noise_tally *row,
                          enum side side, bool is_longer)
{
    return fmax(0, row[side].value - row[side].queued - load_effect(models, row, side, is_longer));
}

/* Nobody knows which waits the load has touched. This is the case that leaves the least change in
 * `direction`: on the side where the row is larger its waits were lengthened and all others
 * shortened, and on the other side the reverse. */
static struct quiet_row least_change(const struct noise_model *models,
                                     const struct noise_tally *row, const struct noise_tally *rest,
                                     bool is_raw, double direction)
{
    struct quiet_row quiet;

    for (int side = 0; side < SIDE_COUNT; side++) {
        bool is_larger = (side == SIDE_AFTER) == (direction > 0);

        quiet.values[side] = quiet_value(models, row, side, is_larger);
        quiet.sums[side] = quiet.values[side] + quiet_value(models, rest, side, !is_larger);
    }
    quiet.percent =
        noise_change_percent(quiet.values[SIDE_BEFORE],
                             is_raw ? models[SIDE_BEFORE].whole.value : quiet.sums[SIDE_BEFORE],
                             quiet.values[SIDE_AFTER], quiet.sums[SIDE_AFTER], is_raw);
    return quiet;
}

static double test(const struct noise_model *models, const struct noise_tally *row,
                   const struct noise_tally *rest, const struct quiet_row *quiet, bool is_raw)
{
    double share = (quiet->values[SIDE_BEFORE] + quiet->values[SIDE_AFTER]) /
                   fmax(1, quiet->sums[SIDE_BEFORE] + quiet->sums[SIDE_AFTER]);
    double weights[SIDE_COUNT], counts[SIDE_COUNT];

    for (int side = 0; side < SIDE_COUNT; side++) {
        double own = weight_of(models, row, side), others = weight_of(models, rest, side);

        if (own <= 0)
            return NAN;
        /* A small share varies with the row, and a large one with all else. */
        weights[side] = is_raw || others <= 0 ? own : own + share * (others - own);
        counts[side] = quiet->values[side] / weights[side];
    }
    if (round(counts[SIDE_BEFORE] + counts[SIDE_AFTER]) < MIN_SAMPLES)
        return NAN;
    if (is_raw)
        return count_test_rates(counts[SIDE_BEFORE], counts[SIDE_AFTER],
                                weights[SIDE_BEFORE] / weights[SIDE_AFTER]);
    return count_test_shares(counts[SIDE_BEFORE], quiet->sums[SIDE_BEFORE] / weights[SIDE_BEFORE],
                             counts[SIDE_AFTER], quiet->sums[SIDE_AFTER] / weights[SIDE_AFTER]);
}

/* Blocks that two readings both hold are the same samples, and add nothing to the noise of the
 * change. Without them, what was freed is tested against what is new. */
static struct noise_tally without_kept(const struct noise_tally *row, enum side side)
{
    const struct noise_tally *after = &row[SIDE_AFTER];
    double kept = fmin(after->kept, row[SIDE_BEFORE].value);
    struct noise_tally left = row[side];

    if (kept <= 0)
        return left;
    /* The kept blocks may be larger than the others, and so more certain. */
    left.tick_variance = fmax(left.tick_variance - after->kept_variance * kept / after->kept,
                              left.tick_variance * (1 - kept / left.value));
    left.value -= kept;
    return left;
}

struct noise_verdict noise_judge(const struct noise_model models[SIDE_COUNT],
                                 const struct noise_tally whole_row[SIDE_COUNT], bool is_raw)
{
    const struct noise_model *before = &models[SIDE_BEFORE], *after = &models[SIDE_AFTER];
    struct noise_tally row[SIDE_COUNT];

    for (int side = 0; side < SIDE_COUNT; side++)
        row[side] = is_raw && after->is_bridged ? without_kept(whole_row, side) : whole_row[side];

    double percent = noise_change_percent(row[SIDE_BEFORE].value, before->whole.value,
                                          row[SIDE_AFTER].value, after->whole.value, is_raw);

    if (before->source == NOISE_COUNTED && after->source == NOISE_COUNTED)
        return (struct noise_verdict){percent == 0, percent};

    struct noise_tally rest[] = {rest_of(&before->whole, &row[SIDE_BEFORE]),
                                 rest_of(&after->whole, &row[SIDE_AFTER])};
    double direction = percent < 0 ? -1 : 1;
    struct quiet_row quiet = least_change(models, row, rest, is_raw, direction);
    double own = fmax(0, fmin(direction * percent, direction * quiet.percent));
    double p_value = test(models, row, rest, &quiet, is_raw);

    /* Otherwise a busier machine would make every change a smaller percentage. */
    if (is_raw && before->whole.queued > 0)
        own *= before->whole.value / fmax(1, before->whole.value - before->whole.queued);
    return (struct noise_verdict){own > 0 || isnan(p_value) ? p_value : 1,
                                  own > 0 ? direction * own : 0};
}
