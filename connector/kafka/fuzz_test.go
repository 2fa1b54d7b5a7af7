package kafka

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

func FuzzAPasswordIsRefusedAndNeverShown(f *testing.F) {
	f.Add("u", "", "/x", "127.0.0.1:1/t")
	f.Add("u", "12?", "", "127.0.0.1:1/t")
	f.Add("u", "12?", "=x", "127.0.0.1:1/t")
	f.Add("u", "12?", "&x", "127.0.0.1:1/t")
	f.Fuzz(func(t *testing.T, user, before, after, rest string) {
		if strings.Contains(user+before+after+rest, secret) {
			return
		}
		// With an equals sign it may be a good URL, in which the @ is part of an option's value.
		_, err := parse("kafka://"+user+":"+before+secret+after+"@"+rest, sourceOptions)
		if err == nil && !strings.Contains(user+before+after, "=") || strings.Contains(fmt.Sprint(err), secret) {
			t.Fatalf("got %v", err)
		}
	})
}

// An identity is a URL without brokers, and names the same records as the URL that it was made of.
func FuzzIdentity(f *testing.F) {
	f.Add("u@a:1,[::1]:2/y,x,x?until=end&sasl=plain")
	f.Add("a?pattern=a+%26b&start=2030-01-01T00:00:00+01:00")
	f.Add("a?pattern=a%20b")
	f.Fuzz(func(t *testing.T, rest string) {
		l, err := parse("kafka://"+rest, sourceOptions)
		if err != nil {
			return
		}
		identity, err := Identity("kafka://" + rest)
		if err != nil {
			t.Fatal(err)
		}
		// An identity spells a space as +, which in a URL is a plus sign.
		spelled := strings.ReplaceAll(strings.Replace(identity, "kafka://", "kafka://other", 1), "+", "%20")
		again, err := parse(spelled, sourceOptions)
		if err != nil || fmt.Sprint(again.topics) != fmt.Sprint(l.topics) {
			t.Fatalf("%s names %+v, %v", identity, again, err)
		}
		for _, name := range []string{"pattern", "start", "until"} {
			if again.options.Get(name) != l.options.Get(name) {
				t.Fatalf("%s has another %s", identity, name)
			}
		}
	})
}

func FuzzSplitsAndPositions(f *testing.F) {
	f.Add("orders 3 AAAA+/==", []byte("-1 9223372036854775807"), []byte("1200 -1"))
	f.Add("t 0 x", []byte("5 9"), []byte(""))
	f.Fuzz(func(t *testing.T, id string, data, position []byte) {
		p, err := partitionOf(id, data, position)
		if err != nil {
			return
		}
		again, err := partitionOf(fmt.Sprintf(splitIDFormat, p.topic, p.number, p.topicID),
			fmt.Appendf(nil, splitDataFormat, math.MinInt64, p.end), p.position().At)
		if err != nil {
			t.Fatal(err)
		}
		if again.split = id; *again != *p {
			t.Fatalf("%#v became %#v", *p, *again)
		}
	})
}

// A commit aborts the transactions that it takes for its own sink's.
func FuzzTransactionalIDs(f *testing.F) {
	f.Add("coordd.1", uint16(3), uint64(41), "coordd.1.3.41.0123456789abcdef.1")
	f.Add("a", uint16(0), uint64(0), "a.1.3.41.0123456789abcdef.1")
	f.Fuzz(func(t *testing.T, sink string, subtask uint16, restored uint64, other string) {
		w := writerID{Sink: sink, Subtask: int(subtask), Restored: restored, Attempt: shortHash(other)}
		if got, ours := writerOf(sink, w.transactionalID(7)); !ours || got != w {
			t.Fatalf("%+v became %+v, %v", w, got, ours)
		}
		longer := w
		longer.Sink += "." + shortHash(other)
		if _, ours := writerOf(sink, longer.transactionalID(7)); ours {
			t.Fatalf("%s is taken for the sink's", longer.transactionalID(7))
		}
		if got, ours := writerOf(sink, other); ours &&
			!strings.HasPrefix(other, strings.TrimSuffix(got.transactionalID(0), "0")) {
			t.Fatalf("%q is taken for one of %+v", other, got)
		}
	})
}
