#include "symbolize/code/function_list.h"

#include "base/clone_suffix.h"
#include "base/cursor.h"
#include "base/text.h"
#include "symbolize/demangle.h"
#include "worker/wire.h"

#define ENOUGH_REPLY_BYTES (WIRE_MAX_BYTES - 64 * KIB)
#define ABI_TAG "[abi:"

static const char *skip_decoration(const char *text, const char *end)
{
    while (text < end && (*text == ' ' || text_starts_with(text, ABI_TAG))) {
        const char *last = *text == ' ' ? text : memchr(text, ']', (size_t)(end - text));

        text = last ? last + 1 : end;
    }
    return text;
}

static bool reads_as(const char *name, const char *word, const char *word_end)
{
    for (const char *name_end = name + strlen(name);; name++, word++) {
        name = skip_decoration(name, name_end);
        word = skip_decoration(word, word_end);
        if (name == name_end || word == word_end)
            return name == name_end && word == word_end;
        if (*name != *word)
            return false;
    }
}

enum function_naming function_naming(const struct listed_function *function, const char *word)
{
    const char *end = function->version[0] ? strchrnul(word, '@') : word + strlen(word);
    size_t len = (size_t)(end - word);

    if (*end && strcmp(end + strspn(end, "@"), function->version) != 0)
        return NAMING_NONE;
    if (!strncmp(function->symbol, word, len)) {
        const char *rest = function->symbol + len;

        if (!*rest)
            return function->clone_kinds ? NAMING_CLONE : NAMING_SIGNATURE;
        if (function->clone_kinds && !*clone_suffixes_skip(rest))
            return NAMING_SIGNATURE;
    }
    if (reads_as(function->signature, word, end))
        return NAMING_SIGNATURE;
    return reads_as(function->name, word, end) ? NAMING_NAME : NAMING_NONE;
}

static int compare_places(const struct listed_function *a, const struct listed_function *b)
{
    return strcmp(a->signature, b->signature) ?: COMPARE(a->offset, b->offset) ?: strcmp(a->symbol, b->symbol);
}

/* Of two that are otherwise the same, the one with a version comes first. */
static int compare_functions(const void *left, const void *right)
{
    const struct listed_function *a = left, *b = right;

    return compare_places(a, b) ?: strcmp(b->version, a->version);
}

bool function_list_parse(struct function_list *list)
{
    struct cursor cursor = cursor_over(bytes_span(&list->reply));
    size_t kept = 0;

    list->flags = cursor_u8(&cursor);
    while (cursor_left(&cursor)) {
        struct listed_function function;

        function.offset = cursor_u64(&cursor);
        function.flags = cursor_u32(&cursor);
        function.clone_kinds = cursor_u32(&cursor);
        function.symbol = cursor_string(&cursor);
        function.version = cursor_string(&cursor);
        function.name = cursor_string(&cursor);
        function.signature = cursor_string(&cursor);
        VEC_PUSH(&list->functions, function);
    }
    VEC_SORT(&list->functions, compare_functions);
    VEC_FOR_EACH(function, &list->functions) {
        const struct listed_function *last = kept ? &list->functions.items[kept - 1] : NULL;

        if (!last || compare_places(last, function) ||
            (function->version[0] && strcmp(last->version, function->version) != 0))
            list->functions.items[kept++] = *function;
    }
    list->functions.len = kept;
    return !cursor.failed;
}

void function_list_free(struct function_list *list)
{
    VEC_FREE(&list->reply);
    VEC_FREE(&list->functions);
}

struct error *function_writer_open(struct function_writer *writer, struct span request,
                                   struct bytes *reply)
{
    struct cursor cursor = cursor_over(request);

    writer->filter = cursor_u32(&cursor);
    writer->text = cursor_string(&cursor);
    writer->reply = reply;
    VEC_PUSH(reply, 0);
    if (writer->filter == FUNCTIONS_MATCHING && writer->text[0])
        TRY(pattern_compile(writer->text, &writer->pattern));
    return NULL;
}

static bool is_wanted(const struct function_writer *writer, const struct listed_function *function)
{
    const char *names[] = {function->name, function->signature, function->symbol};

    if (writer->filter == FUNCTIONS_NAMED)
        return function_naming(function, writer->text) != NAMING_NONE;
    if (function->clone_kinds & CLONE_COLD)
        return false;
    for (size_t i = 0; writer->pattern && i < ARRAY_LEN(names); i++) {
        if (pattern_matches(writer->pattern, names[i]))
            return true;
    }
    return strstr(function->signature, writer->text);
}

void function_writer_offer(struct function_writer *writer, uint64_t offset, uint32_t flags,
                           const char *symbol, const char *version)
{
    if (!symbol[0] || writer->is_full)
        return;

    bool is_go = flags & FUNCTION_IS_GO;
    AUTO_FREE char *base = xstrdup(symbol);
    AUTO_FREE char *name = is_go ? xstrdup(symbol) : demangle_symbol(symbol);
    AUTO_FREE char *signature = is_go ? xstrdup(symbol) : demangle_signature(symbol);
    uint32_t clone_kinds = is_go ? 0 : clone_suffixes_cut(base, true);
    struct listed_function function = {offset,  flags, clone_kinds, symbol,
                                       version, name,  signature};

    if (!is_wanted(writer, &function))
        return;
    writer->is_full = writer->reply->len > ENOUGH_REPLY_BYTES;
    if (writer->is_full) {
        function_writer_mark(writer, FUNCTION_LIST_IS_CUT);
        return;
    }
    if (demangle_is_deleting_destructor(base))
        flags |= FUNCTION_IS_DELETING_DESTRUCTOR;
    if (demangle_is_unified_variant(base))
        flags |= FUNCTION_IS_UNIFIED_VARIANT;
    wire_put_u64(writer->reply, offset);
    wire_put_u32(writer->reply, flags);
    wire_put_u32(writer->reply, clone_kinds);
    wire_put_string(writer->reply, symbol);
    wire_put_string(writer->reply, version);
    wire_put_string(writer->reply, name);
    wire_put_string(writer->reply, signature);
    writer->count++;
}

void function_writer_mark(struct function_writer *writer, enum function_list_flag flag)
{
    writer->reply->items[0] |= flag;
}

void function_writer_close(struct function_writer *writer)
{
    pattern_free(writer->pattern);
}
