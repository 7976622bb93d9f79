#include "runtime/jit/jit_name.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char *after(const char *text, const char *prefix)
{
    return text_starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

static char *copy_until(const char *text, const char *end)
{
    return xasprintf("%.*s", (int)(end - text), text);
}

const char *jit_name_script_path(const char *script)
{
    return after(script, "file:///") ? after(script, "file://") : script;
}

/* Cuts ":NUMBER" off the end. */
static bool cut_number(char *text, uint32_t *number)
{
    char *colon = strrchr(text, ':');

    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return false;
    *number = (uint32_t)strtoul(colon + 1, NULL, 10);
    *colon = '\0';
    return true;
}

/* Both a function's name ("get size") and a path may hold spaces, and V8 escapes neither. */
static char *space_before_script(char *text)
{
    for (char *space = strchr(text, ' '); space; space = strchr(space + 1, ' ')) {
        const char *word_end = space + 1 + strspn(space + 1, "abcdefghijklmnopqrstuvwxyz");

        if (space[1] == '/' || after(word_end, "://"))
            return space;
    }
    return strrchr(text, ' ');
}

/* With its folder, since a program has many an index.js. */
static const char *short_script(const char *path)
{
    const char *last = strrchr(path, '/');
    const char *before = last ? memrchr(path, '/', (size_t)(last - path)) : NULL;

    return before ? before + 1 : path;
}

/* "*name script:line:column" */
static void parse_v8_function(const char *text, const char *unnamed, struct jit_name *out)
{
    uint32_t column = 0;

    if (*text == '~')
        out->kind = FRAME_INTERPRETED;
    if (*text && strchr("~^+*", *text))
        text += text[1] == '\'' ? 2 : 1;

    AUTO_FREE char *function = xstrdup(text);
    char *space = space_before_script(function);

    if (space && cut_number(space, &column)) {
        if (!cut_number(space, &out->start_line)) {
            out->start_line = column;
            column = 0;
        }
        *space = '\0';
        out->file = xstrdup(jit_name_script_path(space + 1));
    } else if (space && !space[1]) {
        *space = '\0';
    }

    char *tier = strrchr(function, '-'); /* of WebAssembly */

    if (!out->file && tier && (!strcmp(tier, "-liftoff") || !strcmp(tier, "-turbofan")))
        *tier = '\0';
    if (*function)
        out->function = TAKE(function);
    else if (!out->file)
        out->function = xasprintf("(%s)", unnamed);
    else if (!column)
        out->function = xasprintf("(%s %s:%u)", unnamed, short_script(out->file), out->start_line);
    else
        out->function =
            xasprintf("(%s %s:%u:%u)", unnamed, short_script(out->file), out->start_line, column);
}

static bool parse_v8(const char *raw, struct jit_name *out)
{
    static const struct {
        const char *tag;
        const char *unnamed;
    } functions[] = {
        {"JS:", "anonymous"},       {"LazyCompile:", "anonymous"},
        {"Function:", "anonymous"}, {"InterpretedFunction:", "anonymous"},
        {"Script:", "script"},      {"Eval:", "eval"},
    };
    /* Builtins are spelled as in the symbol table of node, which holds the same code. */
    static const struct {
        const char *tag;
        const char *prefix;
        const char *suffix;
    } others[] = {
        {"Builtin:", "Builtins_", ""},  {"BytecodeHandler:", "Builtins_", "Handler"},
        {"RegExp:", "RegExp /", "/"},   {"RegExp.> ", "RegExp /", "/"},
        {"RegExp.< ", "RegExp /", "/"},
    };

    for (size_t i = 0; i < ARRAY_LEN(functions); i++) {
        const char *rest = after(raw, functions[i].tag);

        if (rest && *rest != ':') { /* "JS::Call" is C++ */
            parse_v8_function(rest, functions[i].unnamed, out);
            return true;
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        const char *rest = after(raw, others[i].tag);

        if (rest && *rest != ':') {
            out->function = xasprintf("%s%s%s", others[i].prefix, rest, others[i].suffix);
            return true;
        }
    }
    return false;
}

/* "py::Class.method:/path/file.py" */
static bool parse_cpython(const char *raw, struct jit_name *out)
{
    const char *function = after(raw, "py::");
    const char *colon = function ? strchr(function, ':') : NULL;

    if (!colon || colon == function)
        return false;
    out->function = copy_until(function, colon);
    out->system_name = xstrdup(raw);
    out->file = xstrdup(colon + 1);
    out->kind = FRAME_INTERPRETED;
    return true;
}

/* "long com.example.Class.method(int, int)". The parameters stay: they tell overloads apart. */
static bool parse_hotspot(const char *raw, struct jit_name *out)
{
    const char *space = raw + strcspn(raw, " (:");

    if (!strcmp(raw, "Interpreter"))
        out->kind = FRAME_INTERPRETED;
    if (*space != ' ' || !isalpha((unsigned char)*raw) || raw[strlen(raw) - 1] != ')')
        return false;

    const char *method = space + 1;
    size_t len = strcspn(method, " (:");

    if (method[len] != '(' || !memchr(method, '.', len))
        return false;
    out->function = xstrdup(method);
    out->system_name = xstrdup(raw);
    return true;
}

void jit_name_parse(const char *raw, struct jit_name *out)
{
    *out = (struct jit_name){.kind = FRAME_JIT};
    if (!parse_v8(raw, out) && !parse_cpython(raw, out) && !parse_hotspot(raw, out))
        out->function = xstrdup(raw);
}

void jit_name_free(struct jit_name *name)
{
    free(name->function);
    free(name->system_name);
    free(name->file);
    *name = (struct jit_name){0};
}
