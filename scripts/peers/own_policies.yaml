policies: {agent_0: p0, agent_1: p1, agent_2: p2, agent_3: p3, agent_4: p4, agent_5: p5, agent_6: p6, agent_7: p7}
