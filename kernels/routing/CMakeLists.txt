gcoffload_library(gcoffload_routing SOURCES placement.cc routed_engine.cc router.cc upload_forecast.cc
                  LINK gcoffload_cpu gcoffload_cuda)
