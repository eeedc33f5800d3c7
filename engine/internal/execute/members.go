package execute

import (
	"math/bits"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
)

// maxBundled is the largest member that is copied into a bundle. For a larger one, the copies cost more than the stages
// of a schedule of its own.
const maxBundled = 256 << 10

// class is equal for members that may share a bundle. It is a dtype, or else unbundled.
type class uint8

const unbundled class = 63

// members takes a call on many arrays through one schedule after another, class by class. A large array has its own,
// where it lies. Small ones share a bundle.
type members struct {
	classes uint64 // a bit for each that has members left; the lowest is under way
	next    int    // the first member of that class that no schedule has taken, or one before it
	bundle  bundle // of the schedule that is running; a lone array stays where it lies
}

func (r *Runner) reduces() bool { return r.plan.Description.Op != reduce.NoOp }

func classOf(m *call.Member, reduces bool) class {
	switch {
	case len(m.Data) > maxBundled:
		return unbundled
	case reduces:
		return class(m.DType)
	default:
		return class(reduce.Opaque)
	}
}

func (r *Runner) beginMembers() {
	list, reduces, classes := r.plan.Members.List, r.reduces(), uint64(0)
	for i := range list {
		classes |= 1 << classOf(&list[i], reduces)
	}
	r.members.classes, r.members.next = classes, 0
	if r.nextMembers(); len(list) == 0 {
		r.startSchedule(schedule.Barrier, schedule.Call{Size: 1}, nil, nil)
	}
}

// nextMembers starts the schedule of the next bundle or large array, if any is left.
func (r *Runner) nextMembers() {
	b, plan := &r.members.bundle, r.plan
	if r.members.classes == 0 {
		b.reset(0, 0)
		plan.ReleaseMembers()
		return
	}
	dtype, op := r.fillBundle(), plan.Description.Op
	data, sizes := b.arrays[0].data, schedule.Call{Count: b.length / b.size, Size: b.size, Root: plan.Sizes.Root}
	if len(b.arrays) > 1 {
		if data = r.memory.staged[:b.length]; b.chunks > 1 {
			if sizes.Starts = &b.starts; !b.cut() {
				r.built = cachedRound{}
			}
		}
		if r.reduces() || r.topology.Rank == sizes.Root {
			b.copy(copyIn, data)
			r.handled += b.length
		}
	}
	plan.Kernel, _ = reduce.ForRanks(dtype, op, r.topology.World)
	if sizes.Widens = plan.Kernel.Widens(); op == reduce.Mean && !sizes.Widens {
		r.undivided, r.dtype = data, dtype
	}
	plan.Sizes, r.buffers[schedule.In], r.buffers[schedule.Out], r.nextPhase = sizes, data, data, (*Runner).emptyBundle
	r.openSchedule()
}

// fillBundle takes as many members of the current class as may share a schedule, which is at least one.
func (r *Runner) fillBundle() (dtype reduce.DType) {
	m, b, list, reduces := &r.members, &r.members.bundle, r.plan.Members.List, r.reduces()
	current, i := class(bits.TrailingZeros64(m.classes)), m.next
	for classOf(&list[i], reduces) != current {
		i++
	}
	chunks := 1
	if reduces {
		if dtype = list[i].DType; r.topology.World > 2 && reduce.OrderMatters(dtype, r.plan.Description.Op) {
			chunks = r.topology.World
		}
	}
	b.reset(dtype.Size(), chunks)
	b.add(list[i].Data)
	for i++; i < len(list); i++ {
		if member := &list[i]; classOf(member, reduces) == current {
			if current == unbundled || b.length+len(member.Data) > schedule.MaxStaged {
				m.next = i
				return dtype
			}
			b.add(member.Data)
		}
	}
	m.classes, m.next = m.classes&^(1<<current), 0
	return dtype
}

// emptyBundle follows a schedule, and gives the members their results.
func (r *Runner) emptyBundle() {
	if b := &r.members.bundle; len(b.arrays) > 1 && (r.reduces() || r.topology.Rank != r.plan.Sizes.Root) {
		b.copy(copyOut, r.memory.staged)
	}
	r.nextMembers()
}
