package change

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
)

// dueWorkers returns the workers that have not applied c, after the passes that are planned already.
func (p *planning) dueWorkers(c Config) (due []Node) {
	for _, n := range p.Nodes {
		applied, kubelet := n.Applied, n.Kubelet
		switch {
		case p.visited[n.Name]:
			before := p.Passes[p.pass-1].Config
			applied, kubelet = before.WorkersIn(n.Pool), before.Cluster.Kubernetes.Version
		case !p.VisitsUnmarked:
			applied = cmp.Or(applied, p.Stored.WorkersIn(n.Pool))
		}
		if !n.Master && (applied != c.WorkersIn(n.Pool) || kubelet != c.Cluster.Kubernetes.Version || p.certifies(n)) {
			due = append(due, n)
		}
	}
	return due
}

// workers tries the change on one worker, and then takes the others in batches.
func (p *planning) workers() {
	c := p.Config.Cluster
	switch {
	case c.Etcd.Only:
		return
	case p.NoAPI != nil:
		p.add(Step{Action: AwaitAPI{}, Bound: clusterBound, Summary: "wait for the API, and then plan the workers' steps"})
		return
	}
	p.syncPools()
	var (
		triedOn = key(p.pass, Follow{}) + " the first worker, "
		tried   = slices.ContainsFunc(p.progress.Done, func(key string) bool { return strings.HasPrefix(key, triedOn) })
		// The change may be why its first worker has gone down, so no other takes that one's place.
		isFirst   = func(n Node) bool { return !tried && !p.progress.Back && p.progress.HasBegun(triedOn+n.Name) }
		due       = p.dueWorkers(p.Config)
		ready     = slices.DeleteFunc(slices.Clone(due), func(n Node) bool { return !n.RunsPods && !isFirst(n) })
		all, down int
		visited   = map[string]bool{}
		replaces  = func(n Node) bool { return !p.visited[n.Name] && n.Kubelet != c.Kubernetes.Version }
	)
	p.leaveOut(due)
	p.markBehind(due)
	for _, n := range ready {
		visited[n.Name] = true
	}
	for _, n := range p.Nodes {
		if !n.Master {
			if all++; !n.RunsPods {
				down++
			}
		}
	}
	// One that an earlier run has left halfway comes first, so that no other is broken beside it.
	slices.SortStableFunc(ready, func(a, b Node) int { return cmp.Compare(rankOf(a), rankOf(b)) })
	// Workers that are down count against the limit, but do not stop the change.
	size := max(c.Rollout.Batch(all)-down, 1)
	if i := slices.IndexFunc(ready, isFirst); i > 0 {
		ready[0], ready[i] = ready[i], ready[0]
	}
	for ; len(ready) > 0; tried = true {
		s := Step{Action: Follow{}, Parallel: size, Before: []Gate{Staged}, After: []Gate{NodeReady, NoWorse}, Then: NoteApplied{}, Bound: hostBound}
		batch := ready[:min(size, len(ready))]
		if !tried {
			s.Key, batch = triedOn+batch[0].Name, batch[:1]
		}
		ready = ready[len(batch):]
		verb, restarts := "update", forWorkers(p.Restarts)
		for _, n := range batch {
			s.On = append(s.On, Target{Worker: n.Name})
			if replaces(n) || p.certifies(n) || !p.visited[n.Name] && slices.Contains(p.Pools, n.Pool) {
				restarts = append(slices.Clip(restarts), Kubelet)
			}
			if !p.visited[n.Name] && slices.Contains(p.Lagging, n.Name) {
				restarts = append(slices.Clip(restarts), Proxy, Kubelet)
			}
			if first := p.Passes[0]; p.pass > 0 && !p.visited[n.Name] && n.Applied != first.Config.WorkersIn(n.Pool) {
				// It may have been down during that pass.
				restarts = slices.Concat(restarts, forWorkers(first.Restarts))
			}
			if replaces(n) && p.Drains(n, c) {
				// A node that is between two pods of kube-proxy would go on sending requests to the pods that the drain has ended.
				verb, s.Before, s.Costs = "drain and update", []Gate{Staged, AddonsReady, Drained}, append(s.Costs, p.outlook.losses(n.Name)...)
			}
		}
		s.Restarts = only(onWorker, restarts)
		if verb += " worker"; len(batch) > 1 {
			verb += "s"
		}
		s.Summary = fmt.Sprintf("%s %s%s", verb, fault.Abridged(s.On), restarting(s.Restarts))
		p.add(s)
	}
	p.visited = visited
}

// leaveOut notes the due workers that can't run a pod.
func (p *planning) leaveOut(due []Node) {
	p.out.Behind = nil
	for _, n := range due {
		if !n.RunsPods {
			p.out.Behind = append(p.out.Behind, n.Name)
		}
	}
}

// lagging names the workers that an earlier change has left out.
func (f Facts) lagging() (names []string) {
	for _, n := range f.Nodes {
		if !n.Master && n.Applied != "" && n.Applied != f.Stored.WorkersIn(n.Pool) {
			names = append(names, n.Name)
		}
	}
	return names
}

// markBehind keeps the workers that are left out from passing for up to date, where the API was down when they were
// to be marked.
func (p *planning) markBehind(due []Node) {
	s := Step{Action: NoteBehind{}, Bound: clusterBound}
	for _, n := range due {
		if p.VisitsUnmarked && !n.RunsPods && n.Applied == "" {
			s.On = append(s.On, Target{Worker: n.Name})
		}
	}
	if s.Summary = "note that " + fault.Abridged(s.On) + " may have an earlier configuration"; len(s.On) > 0 {
		s.Parallel = atOnce(s.On)
		p.add(s)
	}
}

// LostWorker adds the way on to the error of a step whose worker does not answer.
func LostWorker(name string, err error) error {
	return fault.WithHint(err, "start it, or remove it with `bootstrap node remove %s --yes`", name)
}

// Unfinished is the Applied of a worker whose step has begun. It is due for any configuration, the previous one too.
const Unfinished = "unfinished"

func rankOf(n Node) int {
	if n.Applied == Unfinished {
		return 0
	}
	return 1
}

// losses names the pods that a node's drain would lose something of.
func (o Outlook) losses(node string) (costs []string) {
	byLoss := o.Losses[node]
	for _, loss := range slices.Sorted(maps.Keys(byLoss)) {
		costs = append(costs, fmt.Sprintf("each of these pods is evicted, and %s: %s", loss, fault.Abridged(byLoss[loss])))
	}
	return costs
}
