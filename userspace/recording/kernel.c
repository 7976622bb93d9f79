#include "recording/kernel.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "elf/elf_file.h"
#include "profile/profile.h"
#include "symbolize/kernel/kallsyms.h"

#define NOTES_PATH "/sys/kernel/notes"
#define KERNEL_FILE_MAX_BYTES MIB

struct module {
    uint64_t start;
    uint64_t end;
    char *stand_in;
    bool is_loaded;
};

struct recorded_kernel {
    const struct perf_file *file;
    const struct survey *survey;
    const struct recording_origin *origin;
    const char *root;

    /* Found when first needed, since the kernel is slow to list its symbols. */
    bool has_looked;
    const char *doubt; /* NULL where it is the running one */
    const struct surveyed_kernel_map *image;
    VEC(struct module) modules;
    bool has_withheld_names;
};

struct recorded_kernel *recorded_kernel_new(const struct perf_file *file,
                                            const struct survey *survey,
                                            const struct recording_origin *origin, const char *root)
{
    struct recorded_kernel *kernel = xcalloc(1, sizeof(*kernel));

    *kernel =
        (struct recorded_kernel){.file = file, .survey = survey, .origin = origin, .root = root};
    return kernel;
}

void recorded_kernel_free(struct recorded_kernel *kernel)
{
    if (!kernel)
        return;
    VEC_FOR_EACH(module, &kernel->modules)
        free(module->stand_in);
    VEC_FREE(&kernel->modules);
    free(kernel);
}

static bool read_own(const struct recorded_kernel *kernel, const char *path, struct bytes *out)
{
    AUTO_FREE char *whole = xasprintf("%s%s", kernel->root, path);
    AUTO_ERROR struct error *absent = file_read(whole, KERNEL_FILE_MAX_BYTES, out);

    return !absent;
}

static const char *build_id_of(const struct recorded_kernel *kernel,
                               const struct surveyed_kernel_map *map, const char *listed_name)
{
    const struct surveyed_path *path = survey_path(kernel->survey, listed_name);

    return map->build_id[0] || !path ? map->build_id : path->listed_id;
}

static bool notes_have(const struct recorded_kernel *kernel, const char *path, const char *build_id)
{
    AUTO_BYTES struct bytes notes = {0};
    char running[ELF_BUILD_ID_TEXT_BYTES] = "";

    if (read_own(kernel, path, &notes))
        elf_notes_build_id(bytes_span(&notes), sizeof(uint32_t), running);
    return recorded_id_matches(build_id, running);
}

struct image_search {
    const struct surveyed_kernel_map *image;
    bool has_start;
    bool has_end;
    bool is_done;
};

/* perf names the image after its first symbol, and ends it with the text or with the data. */
static void compare_symbol(void *context, const struct kernel_symbol *symbol)
{
    struct image_search *search = context;
    const struct surveyed_kernel_map *image = search->image;

    if (symbol->tag[0])
        return;
    if (!strcmp(symbol->name, image->name + strlen(KERNEL_MAPPING_NAME))) {
        search->has_start = symbol->start && symbol->start == image->symbol_address;
        search->is_done = !search->has_start;
    }
    if (!strcmp(symbol->name, "_etext") || !strcmp(symbol->name, "_edata"))
        search->has_end |= symbol->start == image->end;
    search->is_done |= search->has_start && search->has_end;
}

static bool lies_as_recorded(const struct recorded_kernel *kernel, bool needs_end)
{
    AUTO_FREE char *path = xasprintf("%s" KALLSYMS_PATH, kernel->root);
    struct image_search search = {kernel->image, .has_end = !needs_end};
    AUTO_ERROR struct error *unread = kallsyms_read(path, compare_symbol, &search, &search.is_done);

    return !unread && search.has_start && search.has_end;
}

static bool fits_this_boot(const struct recorded_kernel *kernel)
{
    const struct perf_file *file = kernel->file;
    struct utsname host;

    return kernel->origin->may_be_of_this_boot && !uname(&host) &&
           (!file->hostname || !strcmp(file->hostname, host.nodename)) &&
           (!file->kernel_release || !strcmp(file->kernel_release, host.release));
}

/* Of a recording that fits this boot: whether that is beyond doubt. */
static bool is_of_this_boot(const struct recorded_kernel *kernel)
{
    return kernel->origin->is_of_this_boot && kernel->file->hostname;
}

static const char *doubt_image(const struct recorded_kernel *kernel)
{
    if (!kernel->image)
        return "the recording does not say where the kernel lay";

    const char *build_id = build_id_of(kernel, kernel->image, KERNEL_MAPPING_NAME);

    if (*build_id && !notes_have(kernel, NOTES_PATH, build_id))
        return "another kernel is running";
    if (!*build_id && !fits_this_boot(kernel))
        return "the recording has no build ID for the kernel, and is not from this boot";
    if (!lies_as_recorded(kernel, !*build_id && !is_of_this_boot(kernel)))
        return "the running kernel lies at other addresses, or hides them from this user";
    return NULL;
}

/* From "/lib/modules/…/nf-log.ko.xz" or "[nf_log]". Caller frees. */
static char *module_name(const char *recorded)
{
    const char *slash = strrchr(recorded, '/');
    const char *start = slash ? slash + 1 : recorded + (*recorded == '[');
    char *name = xasprintf("%.*s", (int)strcspn(start, ".]"), start);

    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static void add_module(struct recorded_kernel *kernel, const struct surveyed_kernel_map *map,
                       const struct kernel_extents *loaded)
{
    AUTO_FREE char *name = module_name(map->name);
    struct module module = {map->start, map->end, xasprintf("[%s]", name), false};
    const char *build_id = build_id_of(kernel, map, map->name);

    VEC_FOR_EACH(extent, loaded) {
        if (extent->start != map->start || strcmp(extent->tag, name) != 0)
            continue;

        AUTO_FREE char *notes = xasprintf("/sys/module/%s/notes/.note.gnu.build-id", name);

        module.is_loaded = *build_id ? notes_have(kernel, notes, build_id) : fits_this_boot(kernel);
    }
    VEC_PUSH(&kernel->modules, module);
}

static void look(struct recorded_kernel *kernel)
{
    AUTO_VEC struct kernel_extents loaded = {0};
    AUTO_BYTES struct bytes list = {0};

    kernel->has_looked = true;
    VEC_FOR_EACH(map, &kernel->survey->kernel_maps) {
        if (text_starts_with(map->name, KERNEL_MAPPING_NAME))
            kernel->image = map;
    }
    kernel->doubt = doubt_image(kernel);
    if (!kernel->doubt && read_own(kernel, "/proc/modules", &list))
        kernel_extents_add_modules(&loaded, (const char *)list.items);
    VEC_FOR_EACH(map, &kernel->survey->kernel_maps) {
        if (!text_starts_with(map->name, KERNEL_MAPPING_NAME))
            add_module(kernel, map, &loaded);
    }
}

static bool is_in_place(struct recorded_kernel *kernel)
{
    if (!kernel->has_looked)
        look(kernel);
    return !kernel->doubt;
}

bool recorded_kernel_is_same_build(struct recorded_kernel *kernel)
{
    const struct surveyed_path *listed = survey_path(kernel->survey, KERNEL_MAPPING_NAME);

    if (listed && listed->listed_id[0])
        return notes_have(kernel, NOTES_PATH, listed->listed_id);
    return (is_of_this_boot(kernel) && fits_this_boot(kernel)) || is_in_place(kernel);
}

const char *recorded_kernel_stand_in(struct recorded_kernel *kernel, uint64_t address)
{
    bool is_running = is_in_place(kernel);
    const struct module *nearest = NULL;

    if (is_running && kernel->image->start <= address && address < kernel->image->end)
        return NULL;
    /* Since Linux 6.4 a module's size also counts data that lies elsewhere. */
    VEC_FOR_EACH(module, &kernel->modules) {
        if (module->start <= address && address < module->end &&
            (!nearest || module->start > nearest->start))
            nearest = module;
    }
    kernel->has_withheld_names |= !is_running;
    if (!nearest)
        return KERNEL_MAPPING_NAME;
    return nearest->is_loaded ? NULL : nearest->stand_in;
}

void recorded_kernel_explain(const struct recorded_kernel *kernel,
                             const struct notice_sink *notices)
{
    if (kernel->has_withheld_names)
        notice(notices, NOTICE_WARNING, "the kernel's frames have no names: %s", kernel->doubt);
}
