package failure

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

// Phrase is a kind of fact. Its number is the checksum of its template.
type Phrase uint32

var templates = map[Phrase]string{}

// phrase takes a template with a slot for each argument of [Phrase.With]:
//
//	{name}          a rank, which is shown with its address
//	{n}             any integer
//	{time}          a time.Duration
//	{ranks}         a []int
//	{call}          a wire.Call
//	{send}, {recv}  the wire.Call that heads a message, and then its peer
//	{text}          a string or an error
func phrase(template string) Phrase {
	p := Phrase(crc32.ChecksumIEEE([]byte(template)))
	templates[p] = template
	return p
}

// With makes a fact of this kind.
func (p Phrase) With(arguments ...any) wire.Fact {
	f := wire.Fact{Kind: uint32(p)}
	for _, argument := range arguments {
		switch a := argument.(type) {
		case int:
			f.Values = append(f.Values, int64(a))
		case int32:
			f.Values = append(f.Values, int64(a))
		case int64:
			f.Values = append(f.Values, a)
		case uint64:
			f.Values = append(f.Values, int64(a))
		case time.Duration:
			f.Values = append(f.Values, int64(a))
		case []int:
			f.Values = append(f.Values, int64(len(a)))
			for _, rank := range a[:min(len(a), ranksShown)] {
				f.Values = append(f.Values, int64(rank))
			}
		case wire.Call:
			f.Values = append(f.Values, int64(a.Kind), int64(a.Op), int64(a.DType), int64(a.Root), int64(a.Count), int64(a.Digest))
		default:
			f.Texts = append(f.Texts, wire.Clip(fmt.Sprint(a)))
		}
	}
	return f
}

// Is reports whether a fact is of this kind.
func (p Phrase) Is(f wire.Fact) bool { return f.Kind == uint32(p) }

// Sentence puts facts into words. One whose template ends with a space leads into the next.
func (r Roster) Sentence(facts ...wire.Fact) string {
	var sentence strings.Builder
	separator := ""
	for _, f := range facts {
		template, known := templates[Phrase(f.Kind)]
		if !known {
			template = "a cause that this release cannot describe"
		}
		rest := arguments{f, r}
		sentence.WriteString(separator + slot.ReplaceAllStringFunc(template, rest.fill))
		if separator = "; "; strings.HasSuffix(template, " ") {
			separator = ""
		}
	}
	return sentence.String()
}

var slot = regexp.MustCompile(`\{[a-z]+\}`)

// arguments are what is left of a fact. They come from the wire, so any that is missing reads as zero.
type arguments struct {
	wire.Fact
	roster Roster
}

func pop[T any](list *[]T) (first T) {
	if len(*list) > 0 {
		first, *list = (*list)[0], (*list)[1:]
	}
	return first
}

func (a *arguments) number() int { return int(pop(&a.Values)) }

func (a *arguments) call() wire.Call {
	return wire.Call{
		Kind: wire.Kind(a.number()), Op: reduce.Op(a.number()), DType: reduce.DType(a.number()),
		Root: uint32(a.number()), Count: uint64(a.number()), Digest: wire.Digest(a.number()),
	}
}

func (a *arguments) fill(slot string) string {
	switch slot {
	case "{name}":
		return a.roster.Name(a.number())
	case "{n}":
		return strconv.Itoa(a.number())
	case "{time}":
		return fmt.Sprintf("%.1f s", time.Duration(a.number()).Seconds())
	case "{ranks}":
		count, shown := a.number(), []int{}
		for range min(count, ranksShown) {
			shown = append(shown, a.number())
		}
		return a.roster.list(shown, count)
	case "{call}":
		return call.Format(a.call())
	case "{send}", "{recv}":
		return FormatMessage(a.call(), slot == "{send}", a.number())
	default:
		return pop(&a.Texts)
	}
}
