#include "runtime/hotspot/java_name.h"

#include <string.h>

#define LAMBDA_MARK "$$Lambda"

static void append_part(char *out, const char *text, size_t len)
{
    size_t used = strlen(out);

    if (len > RUNTIME_TEXT_BYTES - 1 - used)
        len = RUNTIME_TEXT_BYTES - 1 - used;
    memcpy(out + used, text, len);
    out[used + len] = '\0';
}

static void append(char *out, const char *text)
{
    append_part(out, text, strlen(text));
}

/* A hidden class's name ends in its address, and before 21 a lambda's has a running number. */
static size_t stable_length(const char *name, size_t len)
{
    const char *address = memmem(name, len, "+0x", 3);
    size_t mark_len = strlen(LAMBDA_MARK "$");

    if (address)
        len = (size_t)(address - name);

    size_t end = len;

    while (end && name[end - 1] >= '0' && name[end - 1] <= '9')
        end--;
    if (end < len && end >= mark_len && !memcmp(name + end - mark_len, LAMBDA_MARK "$", mark_len))
        return end - 1;
    return len;
}

static void append_class(char *out, const char *name, size_t len)
{
    char *start = out + strlen(out);

    append_part(out, name, stable_length(name, len));
    while ((start = strchr(start, '/')))
        *start = '.';
}

/* Returns what follows the type, or NULL. */
static const char *append_type(char *out, const char *type)
{
    static const char letters[] = "BCDFIJSZ";
    static const char *const primitives[] = {"byte", "char", "double", "float",
                                             "int",  "long", "short",  "boolean"};
    size_t dimensions = strspn(type, "[");
    const char *last = type + dimensions;
    const char *letter = *last ? strchr(letters, *last) : NULL;

    if (letter) {
        append(out, primitives[letter - letters]);
    } else if (*last == 'L') {
        size_t len = strcspn(++last, ";");

        append_class(out, last, len);
        last += len;
    } else {
        return *last ? NULL : last;
    }
    while (dimensions--)
        append(out, "[]");
    return *last ? last + 1 : last;
}

bool java_method_name(const char *class_name, const char *method, const char *descriptor,
                      char out[RUNTIME_TEXT_BYTES])
{
    out[0] = '\0';
    if (*descriptor != '(')
        return false;
    append_class(out, class_name, strlen(class_name));
    append(out, ".");
    append(out, method);
    append(out, "(");
    /* One that is very long has been cut, and just ends. */
    for (const char *type = descriptor + 1; *type && *type != ')';) {
        if (type > descriptor + 1)
            append(out, ", ");
        type = append_type(out, type);
        if (!type)
            return false;
    }
    append(out, ")");
    return true;
}

void java_source_path(const char *class_name, const char *file, char out[RUNTIME_TEXT_BYTES])
{
    const char *slash = strrchr(class_name, '/');

    out[0] = '\0';
    if (slash)
        append_part(out, class_name, (size_t)(slash + 1 - class_name));
    append(out, file);
}
