package execute

import (
	"cmp"
	"slices"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
)

// maxBundled is the largest member that is copied into a bundle. For a larger one, the copies cost more than the stages
// of a schedule of its own.
const maxBundled = 256 << 10

// members takes a call on many arrays through one schedule after another. A large array has its own, where it lies. Small
// ones of one dtype share a bundle, in which chunk c holds chunk c of each. So each is folded as it would be alone.
type members struct {
	algorithm schedule.Algorithm
	left      []call.Member
	bundled   []call.Member // in the schedule that is running
	starts    []int
}

func (r *Runner) beginMembers() {
	m, plan := &r.members, r.plan
	m.algorithm, m.left, m.bundled = plan.Schedule, plan.Members, nil
	for i := 0; i < len(m.left) && !r.reduces(); i++ {
		m.left[i].DType = reduce.Opaque
	}
	slices.SortStableFunc(m.left, func(a, b call.Member) int { return cmp.Compare(bundleOf(a), bundleOf(b)) })
	if len(m.left) == 0 {
		r.startSchedule(schedule.Barrier, schedule.Call{Size: 1}, nil, nil)
		return
	}
	r.nextMembers()
}

func (r *Runner) reduces() bool { return r.plan.Description.Op != reduce.NoOp }

// bundleOf is equal for members that may share a bundle, and negative for one that is too large.
func bundleOf(m call.Member) int {
	if len(m.Data) > maxBundled {
		return -1
	}
	return int(m.DType)
}

func (r *Runner) nextMembers() {
	m, plan := &r.members, r.plan
	if r.reduces() || r.topology.Rank != plan.Sizes.Root {
		r.layOutBundle(func(member, staged []byte) { copy(member, staged) })
	}
	if m.bundled = nil; len(m.left) == 0 {
		m.left = nil
		return
	}
	first, count := m.left[0], 1
	data, sizes := first.Data, schedule.Call{Size: first.DType.Size(), Root: plan.Sizes.Root}
	length := len(data)
	for _, next := range m.left[1:] {
		if bundleOf(next) != int(first.DType) || bundleOf(first) < 0 || length+len(next.Data) > schedule.MaxStaged {
			break
		}
		count, length = count+1, length+len(next.Data)
	}
	if count > 1 {
		m.bundled, data = m.left[:count], r.memory.staged[:length]
		if r.layOutBundle(func(member, staged []byte) { copy(staged, member) }); r.reduces() {
			sizes.Starts = &m.starts
		}
	}
	plan.Kernel, _ = reduce.ForRanks(first.DType, plan.Description.Op, r.topology.World)
	if sizes.Widens = plan.Kernel.Widens(); plan.Description.Op == reduce.Mean && !sizes.Widens {
		r.undivided, r.dtype = data, first.DType
	}
	m.left, sizes.Count, r.nextPhase = m.left[count:], length/sizes.Size, (*Runner).nextMembers
	r.startSchedule(m.algorithm, sizes, data, data)
}

// layOutBundle visits each chunk of each bundled member with its place in the bundle, and notes where the chunks start.
func (r *Runner) layOutBundle(visit func(member, staged []byte)) {
	m, chunks, at := &r.members, 1, 0
	if r.reduces() {
		chunks = r.topology.World
	}
	m.starts = append(m.starts[:0], 0)
	for c := range chunks {
		for _, member := range m.bundled {
			size := member.DType.Size()
			count := len(member.Data) / size
			start, end := schedule.ChunkStart(c, count, chunks), schedule.ChunkStart(c+1, count, chunks)
			visit(member.Data[start*size:end*size], r.memory.staged[at*size:][:(end-start)*size])
			at += end - start
		}
		m.starts = append(m.starts, at)
	}
}
