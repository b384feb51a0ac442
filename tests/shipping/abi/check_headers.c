/* Compiles only if the headers keep every promise. With -DEXACT a struct may not grow either. */
#include <snugfit/plugin.h>
#include <snugfit/snugfit.h>

#define SAME(actual, ...) __builtin_types_compatible_p(__typeof__(actual), __VA_ARGS__)

#define TYPE(name, ...) _Static_assert(SAME(name, __VA_ARGS__), "broken: " #name);
#define CONSTANT(name, value) _Static_assert(name == value, "broken: " #name);
#define FUNCTION(version, name, ...) TYPE(name, __VA_ARGS__)
#define PLUGIN_EXPORT TYPE
#define FIELD(type, name, offset, ...)                                                  \
  _Static_assert(offsetof(type, name) == offset && SAME(((type*)0)->name, __VA_ARGS__), \
                 "broken: " #type "." #name);
#ifdef EXACT
#define STRUCT(name, bytes) _Static_assert(sizeof(name) == bytes, "not recorded: " #name);
#else
#define STRUCT(name, bytes) _Static_assert(sizeof(name) >= bytes, "broken: " #name);
#endif

#include "promised.def"
