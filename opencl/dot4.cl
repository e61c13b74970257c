// The products of four signed bytes with four others, added to a sum that wraps.
//
// The host says which form the device has: some compilers define the macro of every extension.

#if defined(DOT4_ARM)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE uint dot4(uint a, uint b, uint sum)
{
#if defined(DOT4_PTX)
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#elif defined(DOT4_KHR) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    return sum + dot_4x8packed_ss_int(a, b);
#elif defined(DOT4_ARM)
    return sum + arm_dot(as_char4(a), as_char4(b));
#else
    const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + (products.x + products.y + products.z + products.w);
#endif
}
