# What holds for every stack of allocators, and the direct allocator.
snugfit_add_test(allocator_test automatic_limit_test.cpp direct_test.cpp explanation_test.cpp
                 interruption_test.cpp process_test.cpp)
snugfit_add_test(cache_test figures_test.cpp pressure_test.cpp resize_test.cpp)
# A program of its own, since it replaces operator new.
snugfit_add_test(stress_test stress_test.cpp ../support/failing_heap.cpp
                 LIBRARIES snugfit_random_programs)
