snugfit_add_test(pool_test basics_test.cpp busy_stream_test.cpp capacity_test.cpp crowd_test.cpp
                 failure_test.cpp group_test.cpp host_test.cpp many_test.cpp policy_test.cpp
                 reallocate_test.cpp region_test.cpp resize_test.cpp settling_test.cpp
                 sharing_test.cpp stream_test.cpp threads_test.cpp
                 unnamed_work_test.cpp view_policy_test.cpp view_test.cpp whole_device_test.cpp)
# A program of its own, since it replaces operator new.
snugfit_add_test(pool_heap_test heap_test.cpp sweep_test.cpp ../../support/failing_heap.cpp)
snugfit_add_test(pool_property_test property_test.cpp shadow_model_test.cpp
                 LIBRARIES snugfit_random_programs)
