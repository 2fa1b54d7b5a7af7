package peers

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

// Raft's own bytes follow a greeting on the same connection.
func FuzzAGreetingTakesNoByteOfWhatFollows(f *testing.F) {
	greeting, _ := proto.Marshal(
		&api.MemberGreeting{ClusterId: "c", From: &api.MemberCard{Identity: "n/1"}, Raft: true},
	)
	f.Add(append(protowire.AppendBytes(nil, greeting), "raft"...))
	f.Add(protowire.AppendVarint(nil, 1<<40))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, got, want := bytes.NewReader(data), &api.MemberGreeting{}, &api.MemberGreeting{}
		err := receive(r, got)
		message, n := protowire.ConsumeBytes(data)
		valid := n > 0 && len(message) <= MaxMessageSize && proto.Unmarshal(message, want) == nil
		if (err == nil) != valid || valid && (r.Len() != len(data)-n || !proto.Equal(got, want)) {
			t.Fatalf("got %v and %v, with %d bytes left", got, err, r.Len())
		}
	})
}

// The leader decides how many bytes come back. Each is a wait here: its count of answers, and in its top bit, traffic.
func FuzzAnswersToPings(f *testing.F) {
	f.Add(append(bytes.Repeat([]byte{1}, trialAnswers), make([]byte, 2*leastPatience)...))
	f.Add([]byte{100, 0, 0x80, 3})
	f.Fuzz(func(t *testing.T, waits []byte) {
		p, quiet := pings{delays: new(delays)}, 0
		for i, b := range waits {
			if quiet++; b != 0 {
				quiet = 0
			}
			p.waited(int(b&0x7f), b&0x80 != 0)
			if p.unanswered() < 0 || p.silent() && (quiet < leastPatience || i < trialAnswers) {
				t.Fatalf("after wait %d: %+v, silent: %v", i, p, p.silent())
			}
		}
	})
}
