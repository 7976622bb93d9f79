#include "profile/relabel.h"

#include <string.h>

static uint32_t extend_set(struct profile *profile, uint32_t labels, const struct pairs *added)
{
    struct profile_labels old = profile_labels(profile, labels);
    AUTO_VEC VEC(struct profile_label) all = {0};

    VEC_APPEND(&all, old.items, old.len);
    VEC_FOR_EACH(pair, added) {
        /* A label with no text would read as a number. */
        if (!*pair->key || !*pair->value || profile_find_label(profile, labels, pair->key))
            continue;

        struct profile_label label = {.key = profile_add_string(profile, pair->key)};

        label.text = profile_add_string(profile, pair->value);
        VEC_PUSH(&all, label);
    }
    return all.len == old.len ? labels : profile_add_labels(profile, all.items, all.len);
}

/* `new_sets` is by sample. Samples that now have the same stack and labels become one. */
static void replace_sets(struct profile *profile, const uint32_t *new_sets)
{
    struct profile old = *profile;
    AUTO_FREE uint32_t *new_samples = xcalloc(profile_sample_count(&old), sizeof(*new_samples));

    profile->samples = (struct intern){0};
    memset(&profile->values, 0, sizeof(profile->values));
    memset(&profile->taken, 0, sizeof(profile->taken));
    for (uint32_t i = 0; i < profile_sample_count(&old); i++) {
        struct profile_sample sample = {profile_sample(&old, i).stack, new_sets[i]};

        new_samples[i] = profile_add_sample(profile, sample, profile_values(&old, i));
        profile_add_taken(profile, new_samples[i], profile_taken(&old, i));
    }
    VEC_FOR_EACH(moment, &profile->moments)
        moment->sample = new_samples[moment->sample];
    intern_free(&old.samples);
    VEC_FREE(&old.values);
    VEC_FREE(&old.taken);
}

void profile_relabel(struct profile *profile,
                     void (*choose)(void *context, const struct profile *profile, uint32_t labels,
                                    struct pairs *added),
                     void *context)
{
    uint32_t set_count = intern_count(&profile->label_sets);
    AUTO_FREE uint32_t *new_sets = xcalloc(set_count, sizeof(*new_sets));
    AUTO_FREE bool *is_chosen = xcalloc(set_count, sizeof(*is_chosen));
    bool has_changed = false;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        uint32_t labels = profile_sample(profile, i).labels;
        struct pairs added = {0};

        if (is_chosen[labels])
            continue;
        choose(context, profile, labels, &added);
        is_chosen[labels] = true;
        new_sets[labels] = extend_set(profile, labels, &added);
        has_changed |= new_sets[labels] != labels;
        pairs_free(&added);
    }
    if (!has_changed)
        return;

    AUTO_FREE uint32_t *of_samples = xcalloc(profile_sample_count(profile), sizeof(*of_samples));

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        of_samples[i] = new_sets[profile_sample(profile, i).labels];
    replace_sets(profile, of_samples);
}

static void choose_all(void *context, const struct profile *profile, uint32_t labels,
                       struct pairs *added)
{
    (void)profile, (void)labels;
    pairs_copy(added, context);
}

void profile_label_all(struct profile *profile, const struct pairs *labels)
{
    profile_relabel(profile, choose_all, (void *)labels);
}

void profile_label_each(struct profile *profile, const char *key, const char *const *texts)
{
    AUTO_FREE uint32_t *new_sets = xcalloc(profile_sample_count(profile), sizeof(*new_sets));
    AUTO(pairs_free) struct pairs added = {0};

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        pairs_set(&added, key, texts[i] ?: "");
        new_sets[i] = extend_set(profile, profile_sample(profile, i).labels, &added);
    }
    replace_sets(profile, new_sets);
}
