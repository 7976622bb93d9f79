#include "runtime/dotnet/method_name.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_DEPTH 32
#define MAX_NESTING 16
#define MAX_RANK 32

/* Columns. TypeRef has its names where TypeDef does. */
enum {
    TYPE_FLAGS = 0,
    TYPE_SCOPE = 0,
    TYPE_NAME,
    TYPE_NAMESPACE,
    TYPE_FIRST_METHOD = 5
};
enum {
    METHOD_NAME = 3,
    METHOD_SIGNATURE
};
enum {
    NESTED_TYPE,
    NESTED_OUTER
};
enum {
    PARAMETER_OWNER = 2,
    PARAMETER_NAME
};

#define TYPE_VISIBILITY_MASK 7
#define TYPE_FIRST_NESTED_VISIBILITY 2
#define SCOPE_IS_TYPE 3
#define SIGNATURE_IS_GENERIC 0x10

enum element {
    ELEMENT_POINTER = 0x0f,
    ELEMENT_REFERENCE = 0x10,
    ELEMENT_VALUE_TYPE = 0x11,
    ELEMENT_CLASS = 0x12,
    ELEMENT_TYPE_PARAMETER = 0x13,
    ELEMENT_ARRAY = 0x14,
    ELEMENT_INSTANCE = 0x15,
    ELEMENT_FUNCTION_POINTER = 0x1b,
    ELEMENT_VECTOR = 0x1d,
    ELEMENT_METHOD_PARAMETER = 0x1e,
    ELEMENT_REQUIRED_MODIFIER = 0x1f,
    ELEMENT_OPTIONAL_MODIFIER = 0x20,
};

static const char *const keywords[] = {
    [0x01] = "void",   [0x02] = "bool",   [0x03] = "char",
    [0x04] = "sbyte",  [0x05] = "byte",   [0x06] = "short",
    [0x07] = "ushort", [0x08] = "int",    [0x09] = "uint",
    [0x0a] = "long",   [0x0b] = "ulong",  [0x0c] = "float",
    [0x0d] = "double", [0x0e] = "string", [0x16] = "System.TypedReference",
    [0x18] = "nint",   [0x19] = "nuint",  [0x1c] = "object",
};

struct writer {
    struct metadata_view view;
    struct cursor signature;
    uint32_t type_owner; /* these two as the table of generic parameters has them */
    uint32_t method_owner;
    unsigned depth;
    unsigned silence; /* above 0, the signature is only passed over */
    char *text;
    size_t len;
};

/* The arguments of a generic type or method. Each type that it is nested in takes its own first. */
struct arguments {
    uint32_t owner; /* whose parameters stand for them; 0 where they come from the signature */
    uint32_t count;
    uint32_t next;
};

static bool has_failed(const struct writer *writer)
{
    return writer->signature.failed || writer->view.reader->failed;
}

static bool is_muted(const struct writer *writer)
{
    return writer->silence || writer->len == RUNTIME_TEXT_BYTES - 1;
}

static void put(struct writer *writer, const char *text)
{
    for (; *text && !is_muted(writer); text++)
        writer->text[writer->len++] = *text;
}

static void put_parameter(struct writer *writer, uint32_t owner, uint32_t number)
{
    char name[RUNTIME_TEXT_BYTES];

    if (is_muted(writer))
        return;

    uint32_t row =
        metadata_find(writer->view, TABLE_GENERIC_PARAM, PARAMETER_OWNER, owner) + number;

    if (metadata_cell(writer->view, TABLE_GENERIC_PARAM, row, PARAMETER_OWNER) != owner)
        cursor_fail(&writer->signature);
    metadata_string(writer->view,
                    metadata_cell(writer->view, TABLE_GENERIC_PARAM, row, PARAMETER_NAME), name,
                    sizeof(name));
    put(writer, name);
}

static struct arguments parameters_of(struct metadata_view view, uint32_t owner)
{
    uint32_t first = metadata_find(view, TABLE_GENERIC_PARAM, PARAMETER_OWNER, owner);
    uint32_t end = first;

    while (first && end <= view.metadata->tables[TABLE_GENERIC_PARAM].rows &&
           end - first < RUNTIME_TEXT_BYTES &&
           metadata_cell(view, TABLE_GENERIC_PARAM, end, PARAMETER_OWNER) == owner)
        end++;
    return (struct arguments){.owner = owner, .count = end - first};
}

static void put_type(struct writer *writer);

/* NOLINTBEGIN(misc-no-recursion): types nest, as far as MAX_DEPTH. */

/* The next `count` of them, or all that are left. */
static void put_arguments(struct writer *writer, struct arguments *arguments, unsigned long count)
{
    uint32_t first = arguments->next;

    for (; count && arguments->next < arguments->count && !has_failed(writer); count--) {
        put(writer, arguments->next == first ? "<" : ", ");
        if (arguments->owner)
            put_parameter(writer, arguments->owner, arguments->next);
        else
            put_type(writer);
        arguments->next++;
    }
    if (arguments->next > first)
        put(writer, ">");
}

/* The row of the type that this one is nested in, or 0. */
static uint32_t outer_type(struct metadata_view view, enum metadata_table table, uint32_t row)
{
    uint32_t cell = metadata_cell(view, table, row, TYPE_FLAGS);

    if (table == TABLE_TYPE_REF)
        return cell % 4 == SCOPE_IS_TYPE ? cell / 4 : 0;
    if ((cell & TYPE_VISIBILITY_MASK) < TYPE_FIRST_NESTED_VISIBILITY)
        return 0;
    return metadata_cell(view, TABLE_NESTED_CLASS,
                         metadata_find(view, TABLE_NESTED_CLASS, NESTED_TYPE, row), NESTED_OUTER);
}

/* Without the "`2" in which a generic type's name ends. Returns that number, or 0. */
static unsigned long put_simple_name(struct writer *writer, enum metadata_table table, uint32_t row)
{
    struct metadata_view view = writer->view;
    char text[RUNTIME_TEXT_BYTES];
    char *end;

    metadata_string(view, metadata_cell(view, table, row, TYPE_NAMESPACE), text, sizeof(text));
    put(writer, text);
    put(writer, *text ? "." : "");
    metadata_string(view, metadata_cell(view, table, row, TYPE_NAME), text, sizeof(text));

    char *mark = strrchr(text, '`');
    unsigned long count = mark ? strtoul(mark + 1, &end, 10) : 0;

    if (count && *end)
        count = 0;
    if (count)
        *mark = '\0';
    put(writer, text);
    return count;
}

static void put_named_type(struct writer *writer, enum metadata_table table, uint32_t row,
                           struct arguments arguments)
{
    uint32_t rows[MAX_NESTING];
    size_t count = 0;

    for (; row && !is_muted(writer); row = outer_type(writer->view, table, row)) {
        if (count == MAX_NESTING) {
            cursor_fail(&writer->signature);
            return;
        }
        rows[count++] = row;
    }
    while (count--) {
        unsigned long own = put_simple_name(writer, table, rows[count]);

        if (count) {
            put_arguments(writer, &arguments, own);
            put(writer, "+");
        }
    }
    put_arguments(writer, &arguments, UINT32_MAX);
}

/* The signature is at a type's token. */
static void put_token(struct writer *writer, bool has_arguments)
{
    uint32_t token = blob_unsigned(&writer->signature);
    struct arguments arguments = {.count = has_arguments ? blob_unsigned(&writer->signature) : 0};

    if (token % 4 > 1 || token < 4)
        cursor_fail(&writer->signature);
    put_named_type(writer, token % 4 ? TABLE_TYPE_REF : TABLE_TYPE_DEF, token / 4, arguments);
}

static void put_array(struct writer *writer)
{
    struct cursor *signature = &writer->signature;

    put_type(writer);
    put(writer, "[");
    for (uint32_t rank = blob_unsigned(signature); rank > 1 && rank <= MAX_RANK; rank--)
        put(writer, ",");
    put(writer, "]");
    /* Its sizes, then its lower bounds. */
    for (int list = 0; list < 2; list++) {
        for (uint32_t count = blob_unsigned(signature); count && !signature->failed; count--)
            blob_unsigned(signature);
    }
}

/* The signature is at a method's. The type of its result is left out. */
static void put_parameter_types(struct writer *writer)
{
    if (cursor_u8(&writer->signature) & SIGNATURE_IS_GENERIC)
        blob_unsigned(&writer->signature);

    uint32_t count = blob_unsigned(&writer->signature);

    writer->silence++;
    put_type(writer);
    writer->silence--;
    put(writer, "(");
    for (uint32_t i = 0; i < count && !has_failed(writer); i++) {
        put(writer, i ? ", " : "");
        put_type(writer);
    }
    put(writer, ")");
}

static void put_element(struct writer *writer, uint8_t element)
{
    struct cursor *signature = &writer->signature;

    switch (element) {
    case ELEMENT_POINTER:
    case ELEMENT_VECTOR:
        put_type(writer);
        put(writer, element == ELEMENT_POINTER ? "*" : "[]");
        break;
    case ELEMENT_REFERENCE:
        put(writer, "ref ");
        put_type(writer);
        break;
    case ELEMENT_VALUE_TYPE:
    case ELEMENT_CLASS:
        put_token(writer, false);
        break;
    case ELEMENT_INSTANCE:
        cursor_u8(signature); /* a class or a value type */
        put_token(writer, true);
        break;
    case ELEMENT_TYPE_PARAMETER:
        put_parameter(writer, writer->type_owner, blob_unsigned(signature));
        break;
    case ELEMENT_METHOD_PARAMETER:
        put_parameter(writer, writer->method_owner, blob_unsigned(signature));
        break;
    case ELEMENT_ARRAY:
        put_array(writer);
        break;
    case ELEMENT_FUNCTION_POINTER:
        put(writer, "delegate*");
        put_parameter_types(writer);
        break;
    case ELEMENT_REQUIRED_MODIFIER:
    case ELEMENT_OPTIONAL_MODIFIER:
        blob_unsigned(signature);
        put_type(writer);
        break;
    default:
        if (element < ARRAY_LEN(keywords) && keywords[element])
            put(writer, keywords[element]);
        else
            cursor_fail(signature);
    }
}

static void put_type(struct writer *writer)
{
    if (++writer->depth > MAX_DEPTH)
        cursor_fail(&writer->signature);
    if (!has_failed(writer))
        put_element(writer, cursor_u8(&writer->signature));
    writer->depth--;
}

/* NOLINTEND(misc-no-recursion) */

static bool is_method_of(struct metadata_view view, uint32_t type, uint32_t method)
{
    return metadata_cell(view, TABLE_TYPE_DEF, type, TYPE_FIRST_METHOD) <= method &&
           (type == view.metadata->tables[TABLE_TYPE_DEF].rows ||
            method < metadata_cell(view, TABLE_TYPE_DEF, type + 1, TYPE_FIRST_METHOD));
}

bool dotnet_method_name(struct metadata_view view, uint32_t type, uint32_t method,
                        char out[RUNTIME_TEXT_BYTES])
{
    if (!is_method_of(view, type, method))
        return false;

    AUTO_BYTES struct bytes signature = {0};
    uint32_t blob = metadata_cell(view, TABLE_METHOD_DEF, method, METHOD_SIGNATURE);
    struct writer writer = {
        .view = view,
        .signature = metadata_blob(view, blob, &signature),
        .type_owner = type * 2,
        .method_owner = method * 2 + 1,
        .text = out,
    };
    char name[RUNTIME_TEXT_BYTES];

    put_named_type(&writer, TABLE_TYPE_DEF, type, parameters_of(view, writer.type_owner));
    metadata_string(view, metadata_cell(view, TABLE_METHOD_DEF, method, METHOD_NAME), name,
                    sizeof(name));
    put(&writer, ".");
    put(&writer, name);
    if (signature.len && signature.items[0] & SIGNATURE_IS_GENERIC) {
        struct arguments own = parameters_of(view, writer.method_owner);

        put_arguments(&writer, &own, UINT32_MAX);
    }
    put_parameter_types(&writer);
    out[writer.len] = '\0';
    return *name && !has_failed(&writer);
}
