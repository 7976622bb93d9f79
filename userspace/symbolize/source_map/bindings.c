#include "symbolize/source_map/bindings.h"

#include <string.h>

#define MAX_PARAMETER_CHARACTERS 1024
#define MAX_SPACES_BEFORE_NAME 16

size_t binding_name_end(const struct script_text *script, size_t position)
{
    return script_skip_word(script, position + (script_at(script, position) == '#'));
}

static bool is_keyword(const struct script_text *script, size_t position, const char *keyword)
{
    return script_has_at(script, position, keyword) &&
           !script_is_in_word(script_at(script, position - 1)) &&
           !script_is_in_word(script_at(script, position + strlen(keyword)));
}

static bool follows_keyword(const struct script_text *script, size_t position, const char *keyword)
{
    for (int i = 0;
         i < MAX_SPACES_BEFORE_NAME && (script_is_space(script_at(script, position - 1)) ||
                                        script_at(script, position - 1) == '*');
         i++)
        position--;
    return is_keyword(script, position - strlen(keyword), keyword);
}

/* Whether `next` follows the parenthesis that closes the one at `position`. A parenthesis in a
 * string can mislead this, which costs a name or adds a binding that no function has. */
static bool has_after_parameters(const struct script_text *script, size_t position,
                                 const char *next)
{
    size_t depth = 0;

    for (size_t at = position; at < position + MAX_PARAMETER_CHARACTERS; at++) {
        depth += script_at(script, at) == '(';
        if (script_at(script, at) == ')' && !--depth)
            return script_has_at(script, script_skip_spaces(script, at + 1), next);
    }
    return false;
}

/* Where the parameters start, if the expression at `position` is a function without a name of its
 * own; or 0. */
static size_t unnamed_function(const struct script_text *script, size_t position)
{
    if (is_keyword(script, position, "async"))
        position = script_skip_spaces(script, position + strlen("async"));
    if (is_keyword(script, position, "function")) {
        position = script_skip_spaces(script, position + strlen("function"));
        position = script_skip_spaces(script, position + (script_at(script, position) == '*'));
        return script_at(script, position) == '(' ? position : 0;
    }

    size_t after_word = script_skip_spaces(script, script_skip_word(script, position));
    bool is_arrow = script_at(script, position) == '('
                        ? has_after_parameters(script, position, "=>")
                        : script_has_at(script, after_word, "=>");

    return is_arrow ? position : 0;
}

enum binding_kind binding_at(const struct script_text *script, size_t position, uint32_t *first,
                             uint32_t *last)
{
    size_t end = binding_name_end(script, position);
    size_t next = script_skip_spaces(script, end);
    uint16_t mark = script_at(script, next);

    if (end == position)
        return BINDS_NOTHING;
    if (follows_keyword(script, position, "class"))
        return is_keyword(script, position, "extends") ? BINDS_NOTHING : BINDS_CLASS;
    if (mark == '(') {
        *first = *last = (uint32_t)next;
        return follows_keyword(script, position, "function") ||
                       has_after_parameters(script, next, "{")
                   ? BINDS_FUNCTION
                   : BINDS_NOTHING;
    }
    if (mark != '=' && mark != ':')
        return BINDS_NOTHING;
    *first = (uint32_t)script_skip_spaces(script, next + 1);
    if (is_keyword(script, *first, "class"))
        return BINDS_CLASS;
    *last = (uint32_t)unnamed_function(script, *first);
    return *last ? BINDS_FUNCTION : BINDS_NOTHING;
}
