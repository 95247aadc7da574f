/* SoftHSM with the two limits that AWS documents for CloudHSM's library: no read-only session, and no GCM IV but its
 * own, which it writes over the caller's zeros. With KEEP_ZEROS it is a faulty HSM, which encrypts under the zeros. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long ulong;
typedef struct { ulong type; void *parameter; ulong length; } Mechanism;
typedef struct { unsigned char *iv; ulong iv_length; } GcmParameters;
typedef struct { unsigned char version[2]; void *functions[68]; } FunctionList;
typedef ulong OpenSession(ulong, ulong, void *, void *, ulong *);
typedef ulong EncryptInit(ulong, Mechanism *, ulong);

enum { OPEN_SESSION = 12, ENCRYPT_INIT = 29 };
enum { CKF_RW_SESSION = 2, CKM_AES_GCM = 0x1087, CKR_FUNCTION_FAILED = 6, CKR_MECHANISM_PARAM_INVALID = 0x71 };

static FunctionList *real, shim;

static ulong open_session(ulong slot, ulong flags, void *application, void *notify, ulong *session) {
    if (!(flags & CKF_RW_SESSION)) return CKR_FUNCTION_FAILED;
    return ((OpenSession *)real->functions[OPEN_SESSION])(slot, flags, application, notify, session);
}

static ulong encrypt_init(ulong session, Mechanism *mechanism, ulong key) {
    if (mechanism->type == CKM_AES_GCM) {
        static const unsigned char zeros[12];
        GcmParameters *gcm = mechanism->parameter;
        if (gcm->iv_length != sizeof zeros || memcmp(gcm->iv, zeros, sizeof zeros)) return CKR_MECHANISM_PARAM_INVALID;
#ifndef KEEP_ZEROS
        if (getentropy(gcm->iv, gcm->iv_length)) return CKR_FUNCTION_FAILED;
#endif
    }
    return ((EncryptInit *)real->functions[ENCRYPT_INIT])(session, mechanism, key);
}

ulong C_GetFunctionList(FunctionList **list) {
    void *module = dlopen(getenv("SOFTHSM2_MODULE"), RTLD_NOW);
    if (!module || ((ulong (*)(FunctionList **))dlsym(module, "C_GetFunctionList"))(&real)) return CKR_FUNCTION_FAILED;
    shim = *real;
    shim.functions[OPEN_SESSION] = open_session;
    shim.functions[ENCRYPT_INIT] = encrypt_init;
    *list = &shim;
    return 0;
}
