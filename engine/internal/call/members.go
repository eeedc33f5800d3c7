package call

import (
	"fmt"
	"math/bits"
	"sync"

	"silvic-net/engine/internal/reduce"
)

// Member is one array of a call on many.
type Member struct {
	DType reduce.DType
	Data  []byte
}

// Members is a plan's own copy of a caller's list. It is reused, so that a loop of calls makes no garbage.
type Members struct{ List []Member }

var spareMembers = sync.Pool{New: func() any { return new(Members) }}

func (p *Plan) takeMembers(r *row, a *Arguments) error {
	var checked, hash uint64 // the first has a bit for each dtype
	for i := range a.Members {
		m := &a.Members[i]
		if size := m.DType.Size(); size == 0 || len(m.Data)&(size-1) != 0 {
			return fmt.Errorf("%d bytes are no array of %s", len(m.Data), m.DType)
		}
		if r.reduces && checked&(1<<m.DType) == 0 {
			if _, defined := reduce.Lookup(m.DType, a.Op); !defined {
				return fmt.Errorf("cannot reduce %s with %s", m.DType, a.Op)
			}
			checked |= 1 << m.DType
		}
		// One multiplication a member: the digest's own mixing would take longer than to copy a small array.
		hash = bits.RotateLeft64((hash^uint64(len(m.Data))<<8^uint64(m.DType))*0x9E3779B97F4A7C15, 29) + 1
	}
	d := &p.Description
	if d.Count, d.Digest = uint64(len(a.Members)), d.Digest.Mix(int(a.Layout), int(hash)); r.reduces {
		d.Op = a.Op
	}
	p.Members = spareMembers.Get().(*Members)
	p.Members.List = append(p.Members.List, a.Members...)
	return nil
}

// ReleaseMembers ends the plan's use of its list, which another plan may then take.
func (p *Plan) ReleaseMembers() {
	clear(p.Members.List)
	p.Members.List = p.Members.List[:0]
	spareMembers.Put(p.Members)
	p.Members = nil
}
