// gcoffloadd with the emulator for its GPUs.
#include "daemon/daemon.h"
#include "tests/simt/emulated_device.h"

int main(int argc, char** argv) {
  return gcoffload::daemon::Main(argc, argv, gcoffload::simt::EmulatedHostOfEnvironment());
}
