package execute

// parts is a series of bytes that lies in several places. It reads as zeros past its end.
type parts [][]byte

func (p parts) length() (total int) {
	for _, part := range p {
		total += len(part)
	}
	return total
}

// from drops the parts before an offset, and returns the offset into the first that is left.
func (p parts) from(offset int) (parts, int) {
	for len(p) > 0 && offset >= len(p[0]) {
		p, offset = p[1:], offset-len(p[0])
	}
	return p, offset
}

// view returns a range without a copy, if it lies in one part.
func (p parts) view(offset, length int) ([]byte, bool) {
	if p, offset = p.from(offset); len(p) == 0 || offset+length > len(p[0]) {
		return nil, false
	}
	return p[0][offset : offset+length], true
}

// read fills dst from an offset on.
func (p parts) read(dst []byte, offset int) {
	for p, offset = p.from(offset); len(p) > 0 && len(dst) > 0; p, offset = p[1:], 0 {
		dst = dst[copy(dst, p[0][offset:]):]
	}
	clear(dst)
}
