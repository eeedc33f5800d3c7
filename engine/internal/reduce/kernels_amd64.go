package reduce

import "golang.org/x/sys/cpu"

func init() {
	if !cpu.X86.HasAVX2 {
		return
	}
	// AVX2 cannot multiply integers of 8 or 64 bits.
	vectors[Float16] = [opCount]vectorKernel{Sum: sumF16, Max: maxF16, Min: minF16, Prod: prodF16}
	vectors[BFloat16] = [opCount]vectorKernel{Sum: sumBF16, Max: maxBF16, Min: minBF16, Prod: prodBF16}
	vectors[Float32] = [opCount]vectorKernel{Sum: sumF32, Max: maxF32, Min: minF32, Prod: prodF32}
	vectors[Float64] = [opCount]vectorKernel{Sum: sumF64, Max: maxF64, Min: minF64, Prod: prodF64}
	vectors[Int8] = [opCount]vectorKernel{Sum: sum8, Max: maxI8, Min: minI8}
	vectors[Int16] = [opCount]vectorKernel{Sum: sum16, Max: maxI16, Min: minI16, Prod: prod16}
	vectors[Int32] = [opCount]vectorKernel{Sum: sum32, Max: maxI32, Min: minI32, Prod: prod32}
	vectors[Int64] = [opCount]vectorKernel{Sum: sum64, Max: maxI64, Min: minI64}
	vectors[Uint8] = [opCount]vectorKernel{Sum: sum8, Max: maxU8, Min: minU8}
	vectors[Uint16] = [opCount]vectorKernel{Sum: sum16, Max: maxU16, Min: minU16, Prod: prod16}
	vectors[Uint32] = [opCount]vectorKernel{Sum: sum32, Max: maxU32, Min: minU32, Prod: prod32}
	vectors[Uint64] = [opCount]vectorKernel{Sum: sum64, Max: maxU64, Min: minU64}
	vectors[Bool] = [opCount]vectorKernel{Max: maxU8, Min: minU8}
	vectors[Complex64][Sum], vectors[Complex128][Sum] = sumF32, sumF64
	ieeeHalf.wideVector, brainHalf.wideVector = wideF16, wideBF16
	for d := range vectors {
		vectors[d][BitAnd], vectors[d][BitOr], vectors[d][BitXor] = andBits, orBits, xorBits
	}
}

func wideF16(dst, a, b *byte, count int, divisor float32, steps wideSteps)
func wideBF16(dst, a, b *byte, count int, divisor float32, steps wideSteps)

func sumF16(dst, a, b *byte, length int)
func maxF16(dst, a, b *byte, length int)
func minF16(dst, a, b *byte, length int)
func prodF16(dst, a, b *byte, length int)
func sumBF16(dst, a, b *byte, length int)
func maxBF16(dst, a, b *byte, length int)
func minBF16(dst, a, b *byte, length int)
func prodBF16(dst, a, b *byte, length int)
func sumF32(dst, a, b *byte, length int)
func maxF32(dst, a, b *byte, length int)
func minF32(dst, a, b *byte, length int)
func prodF32(dst, a, b *byte, length int)
func sumF64(dst, a, b *byte, length int)
func maxF64(dst, a, b *byte, length int)
func minF64(dst, a, b *byte, length int)
func prodF64(dst, a, b *byte, length int)
func sum8(dst, a, b *byte, length int)
func maxI8(dst, a, b *byte, length int)
func minI8(dst, a, b *byte, length int)
func sum16(dst, a, b *byte, length int)
func maxI16(dst, a, b *byte, length int)
func minI16(dst, a, b *byte, length int)
func prod16(dst, a, b *byte, length int)
func sum32(dst, a, b *byte, length int)
func maxI32(dst, a, b *byte, length int)
func minI32(dst, a, b *byte, length int)
func prod32(dst, a, b *byte, length int)
func sum64(dst, a, b *byte, length int)
func maxI64(dst, a, b *byte, length int)
func minI64(dst, a, b *byte, length int)
func maxU8(dst, a, b *byte, length int)
func minU8(dst, a, b *byte, length int)
func maxU16(dst, a, b *byte, length int)
func minU16(dst, a, b *byte, length int)
func maxU32(dst, a, b *byte, length int)
func minU32(dst, a, b *byte, length int)
func maxU64(dst, a, b *byte, length int)
func minU64(dst, a, b *byte, length int)
func andBits(dst, a, b *byte, length int)
func orBits(dst, a, b *byte, length int)
func xorBits(dst, a, b *byte, length int)
