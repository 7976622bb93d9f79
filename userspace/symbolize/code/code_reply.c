#include "symbolize/code/code_reply.h"

#include "base/cursor.h"

bool code_reply_parse(struct span reply, struct code_reply *out)
{
    struct cursor cursor = cursor_over(reply);

    out->build_id = cursor_string(&cursor);
    out->machine = cursor_u32(&cursor);
    out->function_count = 0;
    while (cursor_left(&cursor) && out->function_count < CODE_MAX_FUNCTIONS) {
        struct function_code *code = &out->functions[out->function_count++];

        code->file_offset = cursor_u64(&cursor);
        code->address = cursor_u64(&cursor);
        code->bytes = cursor_span(&cursor, cursor_u32(&cursor));
        if (code->file_offset + code->bytes.len <= code->file_offset ||
            code->address + code->bytes.len <= code->address)
            return false;
    }
    return !cursor.failed && !cursor_left(&cursor);
}
