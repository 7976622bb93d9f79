#include "agent/pods/json_items.h"

#define ITEM_DEPTH 2 /* the list's brace, and its array's bracket */

static void follow_string(struct json_items *list, uint8_t byte)
{
    list->is_in_string = list->is_escaped || byte != '"';
    list->is_escaped = !list->is_escaped && byte == '\\';
}

static void follow(struct json_items *list, uint8_t byte)
{
    if (list->is_in_string) {
        follow_string(list, byte);
    } else if (byte == '"') {
        list->is_in_string = true;
    } else if (byte == '{' || byte == '[') {
        if (list->depth == ITEM_DEPTH - 1)
            list->is_in_array = byte == '[';
        if (list->depth == ITEM_DEPTH && list->is_in_array)
            list->is_in_item = true;
        list->depth++;
    } else if ((byte == '}' || byte == ']') && list->depth) {
        list->depth--;
    }
}

bool json_items_feed(struct json_items *list, struct span data,
                     void (*take)(void *context, struct span item), void *context)
{
    for (size_t i = 0; i < data.len; i++) {
        follow(list, data.data[i]);

        struct bytes *to = list->is_in_item ? &list->item : &list->envelope;

        if (to->len <= JSON_ITEM_MAX_BYTES)
            VEC_PUSH(to, data.data[i]);
        if (!list->is_in_item || list->depth > ITEM_DEPTH)
            continue;
        if (list->item.len > JSON_ITEM_MAX_BYTES)
            list->item.len = 0;
        take(context, bytes_span(&list->item));
        list->item.len = 0;
        list->is_in_item = false;
        VEC_PUSH(&list->envelope, '0');
    }
    return list->envelope.len <= JSON_ITEM_MAX_BYTES;
}

void json_items_free(struct json_items *list)
{
    VEC_FREE(&list->envelope);
    VEC_FREE(&list->item);
    *list = (struct json_items){0};
}
