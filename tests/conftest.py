from dispatchad.ir import Graph

Graph.is_verifying = True
