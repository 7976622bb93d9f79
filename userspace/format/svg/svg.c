/* The file is a whole picture as it stands. Its script only moves the frames, and adds controls. */
#include "format/svg/svg.h"

#include <math.h>
#include <string.h>

#include "base/embed.h"
#include "base/text.h"
#include "format/svg/svg_text.h"
#include "report/amount.h"
#include "report/flame_layout.h"

EMBED(flame_style, "format/assets/flame.css");
EMBED(flame_script, "flame.js");

/* In pixels. assets/flame.js has those that it needs too. */
enum {
    PICTURE_WIDTH = 1200,
    MARGIN = 12,
    GRAPH_WIDTH = PICTURE_WIDTH - 2 * MARGIN,
    HEADER_HEIGHT = 92,
    ROW_HEIGHT = 17,
    LABEL_PADDING = 3,
    MIN_LABEL_WIDTH = 26,
};

#define DEFAULT_MIN_WIDTH_PIXELS 0.1
#define MAX_NAME_COLUMNS 4096 /* each frame repeats its name */

struct color {
    int hue;
    int saturation;
    int lightness;
};

static const struct {
    const char *name;
    struct color color;
} kinds[FLAME_KIND_COUNT] = {
    [FRAME_NATIVE] = {"native", {32, 92, 70}},
    [FRAME_KERNEL] = {"kernel", {208, 72, 73}},
    [FRAME_INLINED] = {"inlined", {53, 82, 78}},
    [FRAME_JIT] = {"JIT", {112, 48, 68}},
    [FRAME_INTERPRETED] = {"interpreted", {172, 52, 64}},
    [FRAME_MARKER] = {"marker", {220, 6, 80}},
    [FLAME_KIND_PROCESS] = {"process", {258, 52, 82}},
};

struct picture {
    const struct format_options *options;
    const struct flame_layout *layout;
    struct output_file *file;
    const char *type;
    const char *unit; /* the type, for a count */
};

static void print_amount(const struct picture *picture, int64_t value)
{
    struct amount_text amount = amount_text(value, picture->unit);

    svg_print(picture->file, "%s", amount.text);
    if (!strchr(amount.text, ' ')) {
        svg_print(picture->file, " ");
        svg_print_fitted(picture->file, picture->unit, GRAPH_WIDTH / 4.0);
    }
}

static int64_t nearest_value(double value)
{
    return value < 0x1p63 ? llround(value) : INT64_MAX;
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

/* `change` runs from -1, gone, to 1, new. */
static struct color color_of_change(double change)
{
    if (fabs(change) < 0.005)
        return (struct color){0, 0, 88};
    return (struct color){change > 0 ? 4 : 214, (int)(30 + 60 * sqrt(fabs(change))),
                          (int)(89 - 25 * fabs(change))};
}

/* A name's shade tells neighbours apart, and is the same in every graph. */
static struct color color_of_frame(const struct picture *picture, const struct flame_frame *frame)
{
    struct color color = kinds[frame->kind].color;
    double value = (double)frame->value;
    uint32_t shade = 0;

    if (picture->options->base)
        return color_of_change((value - frame->base_value) / fmax(value, frame->base_value));
    for (const char *at = frame->name; *at && at - frame->name < MAX_NAME_COLUMNS; at++)
        shade = (shade * 31 + (unsigned char)*at) % 65521;
    color.hue += (int)(shade % 13) - 6;
    color.lightness += (int)(shade / 13 % 9) - 4;
    return color;
}

static void end_rectangle(struct output_file *file, struct color color)
{
    svg_print(file, " fill=\"hsl(%d,%d%%,%d%%)\"/>", color.hue, color.saturation, color.lightness);
}

static void print_details(const struct picture *picture, const struct flame_frame *frame)
{
    const struct flame_layout *layout = picture->layout;
    struct output_file *file = picture->file;
    double value = (double)frame->value;

    if (frame->has_vanished) {
        svg_print(file, "was ");
        print_amount(picture, nearest_value(frame->base_value));
        svg_print(file, ", %.2f%% of the base, in stacks that vanished",
                  percent(frame->base_value, layout->base_total));
        return;
    }
    print_amount(picture, frame->value);
    svg_print_number(file, ", ", percent(value, (double)layout->total));
    svg_print(file, "%%");
    if (!picture->options->base)
        return;
    if (frame->base_value > 0) {
        svg_print(file, "; was ");
        print_amount(picture, nearest_value(frame->base_value));
        svg_print(file, ", %+.1f%% of that", percent(value - frame->base_value, frame->base_value));
    } else {
        svg_print(file, "; new");
    }
    svg_print(file, ", %+.2f%% of the base",
              percent(value - frame->base_value, layout->base_total));
}

static void print_frame(const struct picture *picture, const struct flame_frame *frame)
{
    const struct flame_layout *layout = picture->layout;
    struct output_file *file = picture->file;
    uint32_t row =
        picture->options->is_icicle ? frame->depth : layout->row_count - 1 - frame->depth;
    uint32_t y = HEADER_HEIGHT + row * ROW_HEIGHT;
    double x = MARGIN + frame->start / layout->width * GRAPH_WIDTH;
    double width = frame->width / layout->width * GRAPH_WIDTH;

    svg_print(file, "<g class=\"%s\" data-place=\"%u",
              frame->has_vanished ? "vanished" : kinds[frame->kind].name, frame->depth);
    if (frame->has_vanished) {
        svg_print(file, " %.15g %.15g", frame->start, frame->width);
    } else {
        svg_print_number(file, " ", frame->start);
        svg_print_number(file, " ", frame->width);
    }
    svg_print(file, "\"><title>");
    svg_print_fitted(file, frame->name, MAX_NAME_COLUMNS * SVG_CHARACTER_PIXELS);
    svg_print(file, " (");
    print_details(picture, frame);
    svg_print_number(file, ")</title><rect x=\"", x);
    svg_print_number(file, "\" width=\"", width > 3 ? width - 1 : width);
    svg_print(file, "\" y=\"%u\" height=\"%d\"", y, ROW_HEIGHT - 1);
    end_rectangle(file, color_of_frame(picture, frame));
    if (width >= MIN_LABEL_WIDTH) {
        svg_print(file, "<text x=\"%.2f\" y=\"%u\">", x + LABEL_PADDING, y + 12);
        svg_print_fitted(file, frame->name, width - 2 * LABEL_PADDING);
        svg_print(file, "</text>");
    }
    svg_print(file, "</g>\n");
}

static void print_key(struct output_file *file, const char *name, struct color color, int *x)
{
    svg_print(file, "<rect x=\"%d\" y=\"52\" width=\"11\" height=\"11\" rx=\"2\"", *x);
    end_rectangle(file, color);
    svg_print(file, "<text x=\"%d\" y=\"62\">%s</text>", *x + 16, name);
    *x += 30 + (int)((double)strlen(name) * SVG_CHARACTER_PIXELS);
}

static void print_legend(const struct picture *picture)
{
    static const struct {
        const char *name;
        double change;
    } changes[] = {{"vanished", -1}, {"halved", -0.5}, {"same", 0}, {"doubled", 0.5}, {"new", 1}};
    bool is_used[FLAME_KIND_COUNT] = {0};
    int x = MARGIN;

    VEC_FOR_EACH(frame, &picture->layout->frames)
        is_used[frame->kind] |= frame->depth && !picture->options->base;
    svg_print(picture->file, "<g id=\"legend\">");
    for (size_t i = 0; picture->options->base && i < ARRAY_LEN(changes); i++)
        print_key(picture->file, changes[i].name, color_of_change(changes[i].change), &x);
    for (size_t i = 0; i < FLAME_KIND_COUNT; i++) {
        if (is_used[i])
            print_key(picture->file, kinds[i].name, kinds[i].color, &x);
    }
    svg_print(picture->file, "</g>\n");
}

static void print_summary(const struct picture *picture)
{
    const struct flame_layout *layout = picture->layout;
    const struct format_options *options = picture->options;
    struct output_file *file = picture->file;

    svg_print(file, "<text id=\"summary\" x=\"%d\" y=\"43\">", MARGIN);
    if (!layout->frames.len) {
        svg_print(file, "The profile has no samples");
    } else {
        print_amount(picture, layout->total);
        if (picture->type != picture->unit) {
            svg_print(file, " of ");
            svg_print_fitted(file, picture->type, GRAPH_WIDTH / 4.0);
        }
    }
    if (options->is_reversed)
        svg_print(file, "; merged from the leaves");
    if (options->base)
        svg_print(file, "; the base is %s",
                  options->compares_raw ? "not scaled" : "scaled to match");
    if (layout->vanished > 0)
        svg_print(file, "; %.2f%% of it vanished, and is drawn at the right",
                  percent(layout->vanished, layout->base_total));
    if (layout->omits_deep_frames)
        svg_print(file, "; stacks are cut at %d frames", FLAME_MAX_DEPTH);
    if (layout->negative_count)
        svg_print(file, "; stacks left out for a negative value: %zu", layout->negative_count);
    svg_print(file, "</text>\n");
}

static void print_header(const struct picture *picture)
{
    const struct format_options *options = picture->options;
    const char *plain_title = options->base ? "Differential flame graph" : "Flame graph";
    AUTO_FREE char *title = text_for_terminal(options->title ? options->title : plain_title);

    svg_print(picture->file,
              "<g id=\"header\"><rect class=\"paper\" width=\"100%%\" height=\"%d\"/>"
              "<text id=\"title\" x=\"%d\" y=\"24\">",
              HEADER_HEIGHT - 4, MARGIN);
    svg_print_text(picture->file, title);
    svg_print(picture->file, "</text>\n");
    print_summary(picture);
    print_legend(picture);
    svg_print(picture->file, "</g>\n");
}

static void print_asset(struct output_file *file, const char *element, struct span text)
{
    svg_print(file, "<%s><![CDATA[\n", element);
    output_file_write(file, text.data, text.len);
    svg_print(file, "]]></%s>\n", element);
}

static void print_picture(const struct picture *picture)
{
    struct output_file *file = picture->file;
    uint32_t height = HEADER_HEIGHT + picture->layout->row_count * ROW_HEIGHT + MARGIN;

    svg_print(file,
              "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
              "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" "
              "viewBox=\"0 0 %d %u\">\n",
              PICTURE_WIDTH, height, PICTURE_WIDTH, height);
    print_asset(file, "style", flame_style());
    svg_print(file, "<rect class=\"paper\" width=\"100%%\" height=\"100%%\"/>\n");
    svg_print(file, "<g id=\"frames\"%s%s>\n",
              picture->options->is_icicle ? " data-icicle=\"\"" : "",
              picture->layout->omits_narrow_frames || picture->layout->omits_deep_frames
                  ? " data-partial=\"\""
                  : "");
    VEC_FOR_EACH(frame, &picture->layout->frames)
        print_frame(picture, frame);
    svg_print(file, "</g>\n");
    print_header(picture);
    print_asset(file, "script", flame_script());
    svg_print(file, "</svg>\n");
}

/* The script takes a frame's last " (" for the end of its name. */
static char *unit_text(const struct profile *profile, uint32_t string)
{
    char *text = text_for_terminal(profile_string(profile, string));

    for (char *at = text; (at = strpbrk(at, "()"));)
        *at = *at == '(' ? '[' : ']';
    return text;
}

struct error *svg_write(const struct profile *profile, const struct format_options *options,
                        struct output_file *file)
{
    AUTO_FLAME_STACKS struct flame_stacks stacks = {0};
    AUTO_FLAME_LAYOUT struct flame_layout layout = {0};
    struct flame_input input = {.profile = profile,
                                .base = options->base,
                                .sample_type = options->sample_type,
                                .compares_raw = options->compares_raw,
                                .is_reversed = options->is_reversed};
    double min_width =
        options->has_min_width ? options->min_width_pixels : DEFAULT_MIN_WIDTH_PIXELS;

    TRY(flame_stacks_merge(&input, &stacks));
    flame_lay_out(&stacks, min_width / GRAPH_WIDTH, &layout);

    struct value_type value_type = profile->sample_types.items[stacks.value_index];
    AUTO_FREE char *type = unit_text(profile, value_type.type);
    AUTO_FREE char *unit = unit_text(profile, value_type.unit);
    bool is_count = !*unit || !strcmp(unit, "count");

    print_picture(&(struct picture){options, &layout, file, type, is_count ? type : unit});
    return NULL;
}
