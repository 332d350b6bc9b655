/* QEMU's Cortex-M4 board, mps2-an386, held to 64 KB of RAM unless --defsym=RAM_BYTES=N is given. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = DEFINED(RAM_BYTES) ? RAM_BYTES : 64K
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    /* The stack comes first, so that overflowing it leaves RAM and faults. */
    .stack (NOLOAD) : { . += 8K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
}
