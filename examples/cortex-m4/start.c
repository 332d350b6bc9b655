/* Starts a Cortex-M4, and gives main.c its puts and its exit status through semihosting. */
#include <string.h>

extern char stack_top[], data_start[], data_end[], data_image[], bss_start[], bss_end[];
int main(void);

enum { WRITE = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

static void host(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

int puts(const char *text) {
    host(WRITE, text);
    host(WRITE, "\n");
    return 0;
}

static void fault(void) {
    host(EXIT, (void *)FAILURE);
}

void reset(void) {
#ifdef __ARM_FP
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* turns the FPU on */
    __asm__ volatile("dsb; isb");
#endif
    memcpy(data_start, data_image, data_end - data_start);
    memset(bss_start, 0, bss_end - bss_start);
    host(EXIT, (void *)(main() ? FAILURE : SUCCESS));
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    stack_top, reset, fault, fault,
};
