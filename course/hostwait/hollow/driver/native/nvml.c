// Replaces libnvidia-ml.so.1, through which torch counts devices and would find a real GPU.
enum { SUCCESS = 0, NOT_SUPPORTED = 3 };
extern int hollow_devices;

int nvmlInit(void) { return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = hollow_devices;
  return SUCCESS;
}

// The out-of-memory error lists the other processes on the device. There are none.
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
  *device = &hollow_devices;
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count) {
  *count = 0;
  return SUCCESS;
}

// The output is left unchanged, which means that the device is not on an NVLink fabric.
int nvmlDeviceGetGpuFabricInfoV(void) { return SUCCESS; }

#define REFUSES(name) \
  int name(void) { return NOT_SUPPORTED; }
REFUSES(nvmlDeviceGetHandleByIndex_v2)
REFUSES(nvmlDeviceGetNvLinkRemoteDeviceType)
REFUSES(nvmlDeviceGetNvLinkRemotePciInfo_v2)
REFUSES(nvmlSystemGetCudaDriverVersion_v2)
REFUSES(nvmlSystemGetDriverVersion)
