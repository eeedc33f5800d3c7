// LOOP is the body of every kernel. COMBINE turns the operands in Y0 and Y1 into a result in Y0.
#define LOOP(COMBINE) \
	MOVQ dst+0(FP), DI; \
	MOVQ a+8(FP), SI; \
	MOVQ b+16(FP), DX; \
	MOVQ length+24(FP), CX; \
	XORQ AX, AX; \
	PCALIGN $32; \
next: \
	VMOVDQU (SI)(AX*1), Y0; \
	VMOVDQU (DX)(AX*1), Y1; \
	COMBINE; \
	VMOVDQU Y0, (DI)(AX*1); \
	VMOVDQU 32(SI)(AX*1), Y0; \
	VMOVDQU 32(DX)(AX*1), Y1; \
	COMBINE; \
	VMOVDQU Y0, 32(DI)(AX*1); \
	ADDQ $64, AX; \
	CMPQ AX, CX; \
	JB   next; \
	VZEROUPPER; \
	RET

// SPLAT fills a vector register, named by its X and Y forms, with a 64-bit pattern.
#define SPLAT(PATTERN, X, Y) MOVQ $PATTERN, AX; VMOVQ AX, X; VPBROADCASTQ X, Y

// ARITHMETIC applies OP and puts the canonical NaN, held in Y14, wherever the result is a NaN.
#define ARITHMETIC(OP, CMP, BLEND) OP Y1, Y0, Y0; CMP $3, Y0, Y0, Y2; BLEND Y2, Y14, Y0, Y0

// EXTREME is max or min. The instruction returns its second operand on a tie or a NaN, so it runs both ways round:
// MERGE (and for max, or for min) then settles the sign of zero, and a comparison finds the NaNs.
#define EXTREME(OP, MERGE, CMP, BLEND) \
	CMP $3, Y1, Y0, Y2; OP Y1, Y0, Y3; OP Y0, Y1, Y0; MERGE Y3, Y0, Y0; BLEND Y2, Y14, Y0, Y0

#define NAN32 SPLAT(0x7FC000007FC00000, X14, Y14)
#define NAN64 SPLAT(0x7FF8000000000000, X14, Y14)

#define SUM_PS ARITHMETIC(VADDPS, VCMPPS, VBLENDVPS)
#define MAX_PS EXTREME(VMAXPS, VANDPS, VCMPPS, VBLENDVPS)
#define MIN_PS EXTREME(VMINPS, VORPS, VCMPPS, VBLENDVPS)
#define PROD_PS ARITHMETIC(VMULPS, VCMPPS, VBLENDVPS)
