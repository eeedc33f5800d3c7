#include "go_asm.h"
#include "textflag.h"
#include "loop_amd64.h"

// CANONICAL puts the NaN in Y14 wherever Y0 and Y1 have one.
#define CANONICAL VCMPPS $3, Y0, Y0, Y2; VCMPPS $3, Y1, Y1, Y3; VBLENDVPS Y2, Y14, Y0, Y0; VBLENDVPS Y3, Y14, Y1, Y1

// WIDE_LOOP takes 16 elements at a time, with a in Y0 and Y1, and b in Y2 and Y3. Its branches go the same way for a
// whole call. WIDEN loads 8 elements as float32, and NARROW rounds Y0 and Y1 and stores them.
#define WIDE_LOOP(WIDEN, NARROW) \
	MOVQ dst+0(FP), DI; \
	MOVQ a+8(FP), SI; \
	MOVQ b+16(FP), DX; \
	MOVQ count+24(FP), CX; \
	VBROADCASTSS divisor+32(FP), Y11; \
	MOVBLZX steps+36(FP), BX; \
	NAN32; \
	XORQ AX, AX; \
	PCALIGN $32; \
next: \
	WIDEN((DX)(AX*2), Y2); WIDEN(16(DX)(AX*2), Y3); \
	TESTL $const_wideOperand, BX; JZ narrowOperand; \
	VMOVUPS (SI)(AX*4), Y0; VMOVUPS 32(SI)(AX*4), Y1; \
combine: \
	TESTL $const_multiplies, BX; JNZ multiply; \
	VADDPS Y2, Y0, Y0; VADDPS Y3, Y1, Y1; \
store: \
	TESTL $const_wideResult, BX; JZ finish; \
	CANONICAL; VMOVUPS Y0, (DI)(AX*4); VMOVUPS Y1, 32(DI)(AX*4); \
	ADDQ $16, AX; CMPQ AX, CX; JB next; \
	VZEROUPPER; RET; \
narrowOperand: \
	WIDEN((SI)(AX*2), Y0); WIDEN(16(SI)(AX*2), Y1); JMP combine; \
multiply: \
	VMULPS Y2, Y0, Y0; VMULPS Y3, Y1, Y1; JMP store; \
finish: \
	TESTL $const_divides, BX; JZ round; \
	VDIVPS Y11, Y0, Y0; VDIVPS Y11, Y1, Y1; \
round: \
	CANONICAL; NARROW; \
	ADDQ $16, AX; CMPQ AX, CX; JB next; \
	VZEROUPPER; RET

#define WIDEN_F16(FROM, Y) VCVTPH2PS FROM, Y
#define NARROW_F16 VCVTPS2PH $0, Y0, (DI)(AX*2); VCVTPS2PH $0, Y1, 16(DI)(AX*2)

// ROUND_BF16 leaves the nearest bfloat16, ties to even, in the bottom of each float32. Packing goes lane by lane, so
// NARROW_BF16 then puts the four quarters in order.
#define WIDEN_BF16(FROM, Y) VPMOVZXWD FROM, Y; VPSLLD $16, Y, Y
#define ROUND_BF16(Y) VPSLLD $15, Y, Y2; VPSRLD $31, Y2, Y2; VPADDD Y12, Y, Y; VPADDD Y2, Y, Y; VPSRLD $16, Y, Y
#define NARROW_BF16 ROUND_BF16(Y0); ROUND_BF16(Y1); VPACKUSDW Y1, Y0, Y0; VPERMQ $0xD8, Y0, Y0; VMOVDQU Y0, (DI)(AX*2)

TEXT ·wideF16(SB), NOSPLIT, $0-37
	WIDE_LOOP(WIDEN_F16, NARROW_F16)

TEXT ·wideBF16(SB), NOSPLIT, $0-37
	SPLAT(0x00007FFF00007FFF, X12, Y12)
	WIDE_LOOP(WIDEN_BF16, NARROW_BF16)
