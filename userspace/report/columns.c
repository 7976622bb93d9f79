#include "report/columns.h"

#include <locale.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <wchar.h>

#include "base/memory.h"
#include "base/text.h"

#define CUT_MARK "..."

/* Where the system has no table of widths, this errs towards lines that are too short. */
static size_t guess_width(uint32_t character)
{
    return character < 0x1100 ? 1 : 2;
}

/* Moves past one character of valid UTF-8, and returns its width. */
static size_t take_character(const char **at)
{
    uint32_t character = (uint8_t) * (*at)++;

    if (character < 0x80)
        return 1;
    character &= 0x7fU >> __builtin_clz(~(character << 24));
    while ((**at & 0xc0) == 0x80)
        character = character << 6 | (*(*at)++ & 0x3f);

    int width = wcwidth((wchar_t)character);

    return width < 0 ? guess_width(character) : (size_t)width;
}

/* Makes wcwidth know Unicode, whatever the user's locale. Returns what leave_unicode takes. */
static locale_t enter_unicode(const char *text)
{
    while (*text > 0 && *text < 0x7f)
        text++;

    locale_t unicode = *text ? newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL) : NULL;

    return unicode ? uselocale(unicode) : NULL;
}

static void leave_unicode(locale_t *before)
{
    if (*before)
        freelocale(uselocale(*before));
}

static size_t width_of(const char *safe)
{
    size_t width = 0;

    while (*safe)
        width += take_character(&safe);
    return width;
}

size_t column_width(const char *text)
{
    AUTO_FREE char *safe = text_for_terminal(text);
    AUTO(leave_unicode) __attribute__((unused)) locale_t before = enter_unicode(safe);

    return width_of(safe);
}

char *column_cut(const char *text, size_t width, enum column_cut cut)
{
    AUTO_FREE char *safe = text_for_terminal(text);
    AUTO(leave_unicode) __attribute__((unused)) locale_t before = enter_unicode(safe);
    size_t whole = width_of(safe);

    if (whole <= width)
        return TAKE(safe);

    const char *mark = width > strlen(CUT_MARK) ? CUT_MARK : "";
    size_t room = width - strlen(mark);
    const char *at = safe;

    if (cut == COLUMN_KEEP_END) {
        while (whole > room)
            whole -= take_character(&at);
        return xasprintf("%s%s", mark, at);
    }

    const char *end = safe;

    for (size_t used = take_character(&at); used <= room; used += take_character(&at))
        end = at;
    return xasprintf("%.*s%s", (int)(end - safe), safe, mark);
}

char *column_fit(const char *text, size_t width, enum column_cut cut)
{
    AUTO_FREE char *shown = column_cut(text, width, cut);

    return xasprintf("%s%*s", shown, (int)(width - column_width(shown)), "");
}
