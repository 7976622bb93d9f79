#include "symbolize/code/x86_length.h"

#include <string.h>

#include "base/cursor.h"

#define MAX_BYTES 15

enum {
    MAP_NONE,
    MAP_0F,
    MAP_0F38,
    MAP_0F3A,
    MAP_HALF_FLOAT_A = 5,
    MAP_HALF_FLOAT_B,
};

static bool is_among(uint8_t byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* Reads up to the opcode. */
static unsigned take_map(struct cursor *code)
{
    uint8_t byte = cursor_u8(code);

    while (is_among(byte, "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3") || byte >> 4 == 4)
        byte = cursor_u8(code);
    if (byte == 0xc5) /* short VEX */
        return cursor_u8(code), MAP_0F;
    if (byte == 0xc4 || byte == 0x62) { /* long VEX, or EVEX */
        unsigned map = cursor_u8(code) & (byte == 0xc4 ? 0x1f : 0x07);

        cursor_span(code, byte == 0xc4 ? 1 : 2);
        return map;
    }
    if (byte != 0x0f)
        return MAP_NONE;

    struct cursor at_opcode = *code;

    byte = cursor_u8(code);
    if (byte == 0x38 || byte == 0x3a)
        return byte == 0x38 ? MAP_0F38 : MAP_0F3A;
    *code = at_opcode;
    /* The groups and hints in which this old map still grows. */
    return is_among(byte, "\x01\x0d\xae\xc7") || byte >> 3 == 3 ? MAP_0F : MAP_NONE;
}

static void skip_operands(struct cursor *code)
{
    uint8_t modrm = cursor_u8(code);
    unsigned mode = modrm >> 6;
    unsigned base = modrm & 7;

    if (mode == 3)
        return;
    if (base == 4)
        base = cursor_u8(code) & 7;
    cursor_span(code, mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}

size_t x86_length(struct span code)
{
    struct cursor cursor = cursor_over(code);
    unsigned map = take_map(&cursor);
    uint8_t opcode = cursor_u8(&cursor);

    if (map == MAP_NONE || (map > MAP_0F3A && map != MAP_HALF_FLOAT_A && map != MAP_HALF_FLOAT_B))
        return 0;
    if (map != MAP_0F || opcode != 0x77) /* vzeroupper */
        skip_operands(&cursor);
    if (map == MAP_0F3A || (map == MAP_0F && is_among(opcode, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6")))
        cursor_u8(&cursor);

    size_t len = code.len - cursor_left(&cursor);

    return cursor.failed || len > MAX_BYTES ? 0 : len;
}
