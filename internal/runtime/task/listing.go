package task

import (
	"sync"

	"github.com/coordd/coordd/api"
)

// listing remembers the ids that a subtask's latest round of discovery listed, so that the next round need send only
// what has changed.
type listing struct {
	// mu keeps a round that was given up, and still runs, apart from its successor.
	mu    sync.Mutex
	round uint64
	// listedIn holds, by id, the latest round that listed it.
	listedIn map[string]*uint64
}

// update takes in a round's list. If the round before was the one named by since, it returns the splits that are new
// and the ids that are gone. Otherwise the enumerator has not seen the remembered list, and must get the whole.
func (l *listing) update(round, since uint64, found []*api.Split) (added, gone []*api.Split, changes bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if changes = since != 0 && since == l.round; !changes {
		l.listedIn = make(map[string]*uint64, len(found))
	}
	l.round = round
	listed := 0
	for _, split := range found {
		switch last := l.listedIn[string(split.Id)]; {
		case last == nil:
			l.listedIn[string(split.Id)], added = new(round), append(added, split)
			listed++
		case *last != round:
			*last = round
			listed++
		}
	}
	if listed < len(l.listedIn) {
		for id, last := range l.listedIn {
			if *last != round {
				gone = append(gone, &api.Split{Id: []byte(id)})
				delete(l.listedIn, id)
			}
		}
	}
	return added, gone, changes
}
