/* Spells the names in class files as Java source does. */
#pragma once

#include <stdbool.h>

#include "runtime/runtime.h"

/* "java/util/Map", "get" and "(Ljava/lang/Object;)V" give "java.util.Map.get(java.lang.Object)",
 * without what differs between runs in a hidden class's name. Returns false for a descriptor that
 * is none. */
bool java_method_name(const char *class_name, const char *method, const char *descriptor,
                      char out[RUNTIME_TEXT_BYTES]);

/* "java/util/Map" and "Map.java" give "java/util/Map.java". */
void java_source_path(const char *class_name, const char *file, char out[RUNTIME_TEXT_BYTES]);
