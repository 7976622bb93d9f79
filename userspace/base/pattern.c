/* PCRE2 gives many POSIX patterns another meaning (a+?, [\w], \d, \<), and its own converter keeps
 * those meanings. So a pattern is first written out in a part of PCRE2's syntax that is
 * unambiguous.
 */
#include "base/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

#include "base/bytes.h"

#define MAX_BACKTRACKS 100000
#define MAX_HEAP_KIB 1024
#define DFA_WORKSPACE_INTS (6 * 1024) /* six for each state */
#define NO_OPERAND SIZE_MAX
#define DIGITS "0123456789"

struct pattern {
    pcre2_code *code;
    pcre2_match_context *limits;
    pcre2_match_data *match;
    bool gave_up;
};

static void put(struct bytes *out, const char *text)
{
    VEC_APPEND(out, text, strlen(text));
}

static void put_literal(struct bytes *out, char byte)
{
    if (!isalnum((unsigned char)byte))
        VEC_PUSH(out, '\\');
    VEC_PUSH(out, (uint8_t)byte);
}

/* `at` is after the opening bracket. Returns the place after the closing one. */
static const char *put_bracket(struct bytes *out, const char *at)
{
    const char *first = at + (*at == '^');

    put(out, first > at ? "[^" : "[");
    for (at = first; *at && (*at != ']' || at == first); at++) {
        const char *class_end = at[0] == '[' && at[1] == ':' ? strstr(at, ":]") : NULL;

        if (class_end) {
            VEC_APPEND(out, at, (size_t)(class_end + 2 - at));
            at = class_end + 1;
        } else if (at[0] == '[' && (at[1] == '.' || at[1] == '=') && at[2] && at[3] == at[1] &&
                   at[4] == ']') {
            put_literal(out, at[2]);
            at += 4;
        } else if (*at == '-') {
            put(out, "-");
        } else {
            put_literal(out, *at);
        }
    }
    put(out, *at ? "]" : "");
    return at + !!*at;
}

/* Repeats what `out` holds from `operand` on. The group keeps PCRE2 from reading a second operator
 * as "lazy" or "possessive", and its DFA matcher from making a state for each count of a `+`. */
static struct error *put_repeat(struct bytes *out, size_t operand, const char **at)
{
    size_t len = 1;

    if (**at == '{') {
        len += strspn(*at + len, DIGITS);
        len += (*at)[len] == ',';
        len += strspn(*at + len, DIGITS) + 1;
    }
    if (operand == NO_OPERAND)
        return error_new("%c follows nothing that it could repeat", **at);
    if (len == 2 || (len > 2 && (*at)[len - 1] != '}'))
        return error_new("expected counts and } after {");
    if (**at != '*' || out->len > operand + 1) {
        put(out, "(?:)");
        memmove(out->items + operand + 3, out->items + operand, out->len - 4 - operand);
        memcpy(out->items + operand, (const char[]){'(', '?', ':'}, 3);
    }
    VEC_PUSH(out, (uint8_t) * *at);
    put(out, len > 2 && (*at)[1] == ',' ? "0" : "");
    VEC_APPEND(out, *at + 1, len - 1);
    *at += len;
    return NULL;
}

/* Returns whether an operator may repeat it. */
static bool put_escape(struct bytes *out, char letter)
{
    static const char anchors[] = "<>`'bB";
    static const char *const meanings[] = {"\\b(?=\\w)", "\\b(?!\\w)", "^", "$", "\\b", "\\B"};
    const char *anchor = strchr(anchors, letter);

    if (anchor)
        put(out, meanings[anchor - anchors]);
    else if (letter >= '1' && letter <= '9')
        put(out, (const char[]){'\\', 'g', '{', letter, '}', '\0'});
    else if (strchr("wWsS", letter))
        put(out, (const char[]){'\\', letter, '\0'});
    else
        put_literal(out, letter);
    return !anchor;
}

static struct error *translate(const char *at, struct bytes *out)
{
    AUTO_VEC VEC(size_t) open_groups = {0};
    size_t operand = NO_OPERAND; /* where the latest thing that can be repeated starts in `out` */

    while (*at) {
        if (strchr("*+?{", *at)) {
            TRY(put_repeat(out, operand, &at));
            continue;
        }

        char symbol = *at++;

        operand = strchr("(|^$", symbol) ? NO_OPERAND : out->len;
        if (symbol == '(')
            VEC_PUSH(&open_groups, out->len);
        if (symbol == ')' && open_groups.len) {
            operand = open_groups.items[--open_groups.len];
            put(out, ")");
        } else if (symbol == '[') {
            at = put_bracket(out, at);
        } else if (symbol == '\\') {
            if (!*at)
                return error_new("it ends in a backslash");
            operand = put_escape(out, *at++) ? operand : NO_OPERAND;
        } else if (strchr("(|^$.", symbol)) {
            VEC_PUSH(out, (uint8_t)symbol);
        } else {
            put_literal(out, symbol);
        }
    }
    return NULL;
}

struct error *pattern_compile(const char *text, struct pattern **out)
{
    AUTO_BYTES struct bytes perl = {0};
    PCRE2_UCHAR reason[128];
    size_t offset;
    int failure;

    if (strlen(text) > PATTERN_MAX_BYTES)
        return error_new("the pattern is longer than %d bytes", PATTERN_MAX_BYTES);
    /* PCRE2's own search for a start would apply the limits anew at each byte. */
    put(&perl, "^.*?(?:");
    TRY_CONTEXT(translate(text, &perl), "not a regular expression");
    put(&perl, ")");

    pcre2_code *code = pcre2_compile(perl.items, perl.len,
                                     PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS,
                                     &failure, &offset, NULL);

    if (!code) {
        pcre2_get_error_message(failure, reason, sizeof(reason));
        return error_new("%s: %s",
                         failure == PCRE2_ERROR_PATTERN_TOO_LARGE ? "the pattern is too complex"
                                                                  : "not a regular expression",
                         reason);
    }
    *out = xcalloc(1, sizeof(**out));
    **out = (struct pattern){code, pcre2_match_context_create(NULL),
                             pcre2_match_data_create(1, NULL), false};
    pcre2_set_match_limit((*out)->limits, MAX_BACKTRACKS);
    pcre2_set_heap_limit((*out)->limits, MAX_HEAP_KIB);
    return NULL;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_match_context_free(pattern->limits);
    pcre2_code_free(pattern->code);
    free(pattern);
}

bool pattern_matches(struct pattern *pattern, const char *text)
{
    if (pattern->gave_up)
        return false;

    /* The DFA matcher reads the text once, where backtracking is quadratic for a plain ".*x". */
    int workspace[DFA_WORKSPACE_INTS];
    int result =
        pcre2_dfa_match(pattern->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0,
                        PCRE2_DFA_SHORTEST, pattern->match, NULL, workspace, ARRAY_LEN(workspace));

    /* It takes no back-reference, and only so many states. */
    if (result < PCRE2_ERROR_NOMATCH)
        result = pcre2_match(pattern->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0,
                             pattern->match, pattern->limits);
    pattern->gave_up = result < PCRE2_ERROR_NOMATCH;
    return result >= 0;
}

struct error *pattern_check(const struct pattern *pattern)
{
    return pattern && pattern->gave_up ? error_new("a pattern is too complex to match: simplify it")
                                       : NULL;
}
