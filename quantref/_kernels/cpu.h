/* What this processor can run, and what is asked of OpenMP. */
#ifndef QUANTREF_CPU_H
#define QUANTREF_CPU_H

#if defined(__x86_64__)
#include <cpuid.h>
static inline int has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
static inline int has_avxvnni(void) {
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}
static inline int has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
           __builtin_cpu_supports("avx512vbmi");
}
#define spin_pause() __builtin_ia32_pause()
#else
#define has_avx2() 0
#define has_avxvnni() 0
#define has_avx512() 0
#define spin_pause()
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define has_neon() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#elif defined(__ARM_FEATURE_DOTPROD)
#define has_neon() 1
#else
#define has_neon() 0
#endif

#ifdef _OPENMP
#include <dlfcn.h>
#include <omp.h>
#define HAS_OPENMP 1
#define team_size() omp_get_num_threads()
/* Looked up by name, since another package may have loaded a runtime older than OpenMP 5. */
static inline int dismiss_team(void) {
    const int softly = 1;
    int (*pause_all)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    return !omp_in_parallel() && pause_all && pause_all(softly) == 0;
}
#else
#define HAS_OPENMP 0
#define team_size() 1
#define dismiss_team() 1
#endif

#endif
