// The part of the CUDA driver's interface that is used. It is declared here, so that exporting
// needs no toolkit; the tests hold each number and layout against NVIDIA's cuda.h.
#pragma once
#include <stdint.h>

#include "error.h"

typedef int CudaStatus;  // 0 is success
typedef struct CudaContext CudaContext;
typedef struct CudaStream CudaStream;
typedef struct CudaEvent CudaEvent;
typedef struct CudaModule CudaModule;
typedef struct CudaFunction CudaFunction;
typedef struct CudaGraph CudaGraph;
typedef struct CudaNode CudaNode;
typedef struct CudaReplay CudaReplay;  // a graph that is ready to launch

enum {
    DRIVER_NOT_READY = 600,
    DEVICE_CAPABILITY_MAJOR = 75,
    DEVICE_CAPABILITY_MINOR = 76,
    FUNCTION_MOST_SHARED_BYTES = 8,
    FUNCTION_SHARED_CARVEOUT = 9,
    LAUNCH_CLUSTER_SIZE = 4,
    LAUNCH_STARTS_EARLY = 6,
    EDGE_FROM_TRIGGER = 1,
    EDGE_STARTS_EARLY = 1,
    EVENT_UNTIMED = 2,
    CAPTURE_RELAXED = 2,
    MAP_UINT8 = 0,
    MAP_FLOAT16 = 6,
    MAP_TFLOAT32 = 11,
    MAP_NO_INTERLEAVE = 0,
    MAP_SWIZZLE_128_BYTES = 3,
    MAP_PROMOTE_128_BYTES = 2,
    MAP_FILL_ZEROS = 0,
};

typedef struct {
    int id;
    _Alignas(8) unsigned values[16];
} CudaLaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    CudaStream *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

typedef struct {
    CudaFunction *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters;
    void *unused[3];
} CudaKernelNode;

typedef struct {
    unsigned char from_port, to_port, type, unused[5];
} CudaEdge;

typedef struct {
    _Alignas(128) char opaque[128];
} CudaTensorMap;

// Each by the name that the driver exports. A device address is passed as a pointer.
#define DRIVER_FUNCTIONS(EACH)                                                                    \
    EACH(cuInit, unsigned flags)                                                                  \
    EACH(cuDriverGetVersion, int *version)                                                        \
    EACH(cuGetErrorName, CudaStatus, const char **name)                                           \
    EACH(cuDeviceGetCount, int *count)                                                            \
    EACH(cuDeviceGet, int *device, int ordinal)                                                   \
    EACH(cuDeviceGetName, char *name, int room, int device)                                       \
    EACH(cuDeviceGetAttribute, int *value, int attribute, int device)                             \
    EACH(cuCtxGetDevice, int *device)                                                             \
    EACH(cuCtxPushCurrent_v2, CudaContext *)                                                      \
    EACH(cuCtxPopCurrent_v2, CudaContext **)                                                      \
    EACH(cuMemAlloc_v2, char **address, size_t bytes)                                             \
    EACH(cuMemFree_v2, char *address)                                                             \
    EACH(cuMemAllocHost_v2, void **address, size_t bytes)                                         \
    EACH(cuMemFreeHost, void *address)                                                            \
    EACH(cuMemcpyHtoDAsync_v2, char *to, const void *from, size_t bytes, CudaStream *)            \
    EACH(cuMemcpyDtoHAsync_v2, void *to, const char *from, size_t bytes, CudaStream *)            \
    EACH(cuMemcpyDtoDAsync_v2, char *to, const char *from, size_t bytes, CudaStream *)            \
    EACH(cuStreamGetCtx, CudaStream *, CudaContext **)                                            \
    EACH(cuStreamSynchronize, CudaStream *)                                                       \
    EACH(cuStreamWaitEvent, CudaStream *, CudaEvent *, unsigned flags)                            \
    EACH(cuStreamIsCapturing, CudaStream *, int *status)                                          \
    EACH(cuThreadExchangeStreamCaptureMode, int *mode)                                            \
    EACH(cuEventCreate, CudaEvent **, unsigned flags)                                             \
    EACH(cuEventDestroy_v2, CudaEvent *)                                                          \
    EACH(cuEventRecord, CudaEvent *, CudaStream *)                                                \
    EACH(cuEventQuery, CudaEvent *)                                                               \
    EACH(cuEventSynchronize, CudaEvent *)                                                         \
    EACH(cuGraphCreate, CudaGraph **, unsigned flags)                                             \
    EACH(cuGraphAddKernelNode_v2, CudaNode **, CudaGraph *, CudaNode *const *after, size_t count, \
         const CudaKernelNode *)                                                                  \
    EACH(cuGraphKernelNodeSetAttribute, CudaNode *, int attribute, const unsigned *values)        \
    EACH(cuGraphAddDependencies_v2, CudaGraph *, CudaNode *const *from, CudaNode *const *to,      \
         const CudaEdge *, size_t count)                                                          \
    EACH(cuGraphInstantiateWithFlags, CudaReplay **, CudaGraph *, unsigned long long flags)       \
    EACH(cuGraphDestroy, CudaGraph *)                                                             \
    EACH(cuGraphLaunch, CudaReplay *, CudaStream *)                                               \
    EACH(cuGraphExecDestroy, CudaReplay *)                                                        \
    EACH(cuModuleLoadData, CudaModule **, const void *cubin)                                      \
    EACH(cuModuleUnload, CudaModule *)                                                            \
    EACH(cuModuleGetFunction, CudaFunction **, CudaModule *, const char *name)                    \
    EACH(cuFuncSetAttribute, CudaFunction *, int attribute, int value)                            \
    EACH(cuLaunchKernelEx, const CudaLaunchConfig *, CudaFunction *, void **parameters, void **)  \
    EACH(cuTensorMapEncodeTiled, CudaTensorMap *, int type, uint32_t rank, void *address,         \
         const uint64_t *shape, const uint64_t *strides, const uint32_t *box,                     \
         const uint32_t *steps, int interleave, int swizzle, int promotion, int fill)             \
    EACH(cuTensorMapEncodeIm2col, CudaTensorMap *, int type, uint32_t rank, void *address,        \
         const uint64_t *shape, const uint64_t *strides, const int *lower_corner,                 \
         const int *upper_corner, uint32_t channels, uint32_t pixels, const uint32_t *steps,      \
         int interleave, int swizzle, int promotion, int fill)

typedef struct {
#define DECLARE(name, ...) CudaStatus (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} Driver;

extern Driver driver;

// Fills `driver`, once.
bool open_driver(Error *error);
bool driver_succeeded(CudaStatus status, const char *call, Error *error);

#define CUDA(error, name, ...) driver_succeeded(driver.name(__VA_ARGS__), #name, error)
